"""Features of a frozen wav2vec2."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heptad.shared import InputError
from heptad.shared.devices import choose_device
from heptad.shared.extras import install_command

from ..features import WAVE_RATE

# Attention grows with the square of the length, so a sound goes through in pieces, with context on each side.
_PIECE_SECONDS, _CONTEXT_SECONDS = 8, 1


class Wav2Vec2:
    """Turns waveforms at 16 kHz into the last hidden layer at `rate` frames a second. It loads on first use."""

    def __init__(self, name: str, rate: int, device: str) -> None:
        self.name, self.rate, self.device = name, rate, device
        self._model: Any = None

    def _load(self) -> Any:
        try:
            from transformers import AutoModel
            from transformers.utils import logging
        except ImportError:
            raise InputError(
                "wav2vec2 features need the package transformers; train with --features mel, or, "
                + install_command("neuro-eeg", "wav2vec2")
            ) from None
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        # A model that was tuned for transcription has a head that is not wanted here, which is no cause for a report.
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            model = AutoModel.from_pretrained(self.name, trust_remote_code=False, weights_only=True)
        except (OSError, ValueError, RuntimeError) as error:
            where = "folder" if Path(self.name).is_dir() else "folder, or name on the Hugging Face hub,"
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{self.name}: is no {where} from which a model loads ({cause})") from None
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
        if not hasattr(model.config, "conv_stride"):
            raise InputError(f"{self.name}: is a {model.config.model_type} model, which takes no waveform")
        return model.to(choose_device(self.device)).eval()

    def __call__(self, wave: NDArray[np.float32], frames: int) -> NDArray[np.float16]:
        """Return (features, frames)."""
        import torch

        model = self._model = self._load() if self._model is None else self._model
        hops = np.cumprod([1, *model.config.conv_stride])
        field = 1 + int(((np.array(model.config.conv_kernel) - 1) * hops[:-1]).sum())
        wave, pieces = (wave - wave.mean()) / (wave.std() + 1e-7), []
        for start in range(0, frames, _PIECE_SECONDS * self.rate):
            first = max(0, start // self.rate - _CONTEXT_SECONDS) * WAVE_RATE
            part = wave[first : (start // self.rate + _PIECE_SECONDS + _CONTEXT_SECONDS) * WAVE_RATE]
            with torch.no_grad():
                inputs = torch.from_numpy(part)[None].to(model.device, model.dtype)
                hidden = model(inputs).last_hidden_state[0].float().cpu().numpy()
            times = np.arange(start, min(frames, start + _PIECE_SECONDS * self.rate)) * WAVE_RATE / self.rate
            places = ((times - first - field / 2) / hops[-1]).clip(0, len(hidden) - 1)
            below, weight = places.astype(np.int64), (places % 1)[:, None]
            between = (1 - weight) * hidden[below] + weight * hidden[np.minimum(below + 1, len(hidden) - 1)]
            pieces.append(between.T.astype(np.float16))
        return np.concatenate(pieces, 1)
