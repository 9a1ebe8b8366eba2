"""Decoders by name, as the command line gives them."""

from typing import TYPE_CHECKING, Any

from heptad.shared import InputError

if TYPE_CHECKING:
    from .decoder import Decoder

CLASSICAL = ("csp", "tangent", "fb-tangent", "xdawn", "band-power", "cca")
# name: (the module under this package, the class). All give tokens, so any head fits on them.
BACKBONES = {
    "st-eegformer": ("st_eegformer.encoder", "Encoder"),
    "tfm": ("tfm_tokenizer.encoder", "TokenEncoder"),
    "biot": ("networks.biot", "Biot"),
    "labram": ("networks.labram", "Labram"),
    "tfm-biot": ("tfm_tokenizer.plugins", "TokenBiot"),
}
# name: the class in braindecode.models. These keep their own classifier.
NETWORKS = {
    "eegnet": "EEGNet",
    "ctnet": "CTNet",
    "conformer": "EEGConformer",
    "deep4": "Deep4Net",
    "shallow": "ShallowFBCSPNet",
}
HEADS = ("mean", "cls", "mlp", "rhop", "isqrt", "isice")


def make_decoder(name: str, /, **options: Any) -> "Decoder":
    """Return an unfitted decoder. `options` are the arguments of `ClassicalDecoder` or `NeuralDecoder`."""
    key = name.strip().lower().replace("_", "-")
    decoder: Decoder
    if key in CLASSICAL:
        from .classical import ClassicalDecoder

        decoder = ClassicalDecoder(key)
    elif key in BACKBONES or key in NETWORKS:
        from .networks.decoder import NeuralDecoder

        decoder = NeuralDecoder(key)
    else:
        raise InputError(f"there is no decoder {name!r}; choose from {', '.join([*CLASSICAL, *BACKBONES, *NETWORKS])}")
    known = [option for option in decoder.get_params(deep=False) if option != "model"]
    if unknown := [option for option in options if option not in known]:
        raise InputError(f"{key} has no option {unknown[0]!r}; it has {', '.join(known)}")
    decoder.set_params(**options)
    return decoder
