"""What a trained model and an imported graph have in common: from files to classes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from heptad.shared import InputError

from .data import Encoding, Samples, read_samples
from .scoring import logits


class Classifier(ABC):
    """A `network` of frames and lengths, the names of its `classes`, and a way to read its input."""

    network: nn.Module
    classes: tuple[str, ...]

    @abstractmethod
    def read(self, source: Any, *, labelled: bool = True, **options: Any) -> Samples:
        """Return the samples of a file, a folder or a data set, in the frames that the network takes."""

    def _read_as(self, encoding: Encoding, source: Any, labelled: bool, options: dict[str, Any]) -> Samples:
        for name in ("size", "dt", "steps") if encoding.still else ("size",):
            if options.get(name) is not None:
                raise InputError(f"the model fixes its own {name}, and converts the data to it; leave --{name} out")
        classes = self.classes if labelled else None
        return read_samples(source, encoding=encoding, classes=classes, labelled=labelled, **options)

    def probabilities(self, source: Any) -> NDArray[np.float64]:
        """Return the softmax of the network's scores, (samples, classes)."""
        return logits(self.network, self.read(source, labelled=False)).double().softmax(1).numpy()

    def predict(self, source: Any) -> list[str]:
        """Return the class of each sample."""
        return [self.classes[i] for i in self.probabilities(source).argmax(1)]
