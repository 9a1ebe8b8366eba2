"""ST-EEGFormer: a plain transformer on patches of EEG, pre-trained as a masked autoencoder."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .autoencoder import MaskedAutoencoder
    from .encoder import Encoder
    from .importing import from_braindecode

__all__ = ["Encoder", "MaskedAutoencoder", "from_braindecode"]

__getattr__ = lazy_exports(
    __name__, {"autoencoder": ["MaskedAutoencoder"], "encoder": ["Encoder"], "importing": ["from_braindecode"]}
)


def __dir__() -> list[str]:
    return __all__
