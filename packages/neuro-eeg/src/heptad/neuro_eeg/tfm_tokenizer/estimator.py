"""Tokens as features for scikit-learn."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from heptad.shared import InputError
from heptad.shared.devices import choose_device

from ..estimator_input import as_trials
from .statistics import count_tokens
from .storage import SHIPPED_TOKENIZER, as_tokenizer

OUTPUTS = ("codes", "counts", "tokens")


@dataclass(repr=False, eq=False)
class TokenFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer for `mne.Epochs`, or arrays of (trials, channels, samples). `fit` learns the channels' names alone.

    `model` is a `Tokenizer`, a folder or the shipped one. `output` is "codes", each channel's mean code vector, as
    (trials, channels · width); "counts", a sparse (trials, channels · codes); or "tokens", (trials, channels, T).
    `sfreq` and `channels` describe arrays.
    """

    model: Any = SHIPPED_TOKENIZER
    _: KW_ONLY
    output: str = "codes"
    sfreq: float | None = None
    channels: Sequence[str] | None = None
    device: str = "auto"

    def fit(self, X: Any, y: Any = None) -> Self:
        """Open the tokenizer."""
        if self.output not in OUTPUTS:
            raise InputError(f"the output is one of {', '.join(OUTPUTS)}, not {self.output!r}")
        self.channels_ = as_trials(X, self.sfreq, self.channels).channels
        self.tokenizer_ = as_tokenizer(self.model)
        return self

    def transform(self, X: Any) -> Any:
        """Return the features of trials of any rate and length, whose channels are matched by name."""
        check_is_fitted(self)
        trials = as_trials(X, self.sfreq, self.channels_ if self.channels is None else self.channels)
        tokenizer = self.tokenizer_.to(choose_device(self.device))
        tokens, codes = tokenizer.tokenize(trials.pick(self.channels_).signals, trials.sfreq), tokenizer.design.codes
        if self.output != "codes":
            return tokens if self.output == "tokens" else count_tokens(tokens, codes)
        counts = count_tokens(tokens.reshape(-1, 1, tokens.shape[2]), codes)
        means = counts @ tokenizer.codebook.cpu().numpy() / tokens.shape[2]
        return means.astype(np.float32).reshape(len(tokens), -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags
