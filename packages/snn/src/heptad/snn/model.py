"""A trained classifier with all that is needed to use it, and its folder."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder
from heptad.shared.locations import locate

from .architecture import Architecture
from .batch_first import BatchFirst
from .classifier import Classifier
from .data import Encoding, Samples
from .network import Network
from .neurons.base import Neuron
from .settings import Settings

if TYPE_CHECKING:
    from .opzo.learner import Learner

KIND = "spiking network"
DIGITS = Path(__file__).with_name("shipped") / "digits"
# These follow from the architecture. Leaving them out keeps a folder independent of snnTorch's own buffers.
_DERIVED = {"alpha", "beta", "threshold", "graded_spikes_factor", "reset_mechanism_val"}


@dataclass
class Model(Classifier):
    """A network, the `encoding` that turns files into its input, and the names of its `classes`.

    `learner` holds an online rule's feedback. `history` has a row per validation, `validation` is that of these
    weights, and `seconds` the time that training took. `stopped` names the limit that ended it, or is "interrupt".
    `run` has the seed and the other arguments that a resumed run repeats.
    """

    network: Network
    encoding: Encoding
    classes: tuple[str, ...]
    settings: Settings = field(default_factory=Settings)
    learner: "Learner | None" = None
    history: list[dict[str, float]] = field(default_factory=list)
    validation: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    stopped: str = ""
    run: dict[str, Any] = field(default_factory=dict)

    def read(self, source: Any, *, labelled: bool = True, **options: Any) -> Samples:
        """Read files or a data set as the training data was read."""
        if isinstance(source, Samples):
            if source.encoding.shape != self.encoding.shape:
                raise InputError(f"the model takes frames of {self.encoding.shape}, not {source.encoding.shape}")
            if labelled and source.labels is not None and tuple(source.classes) != self.classes:
                raise InputError("these samples number their classes otherwise; read them with this model's `read`")
            return source
        return self._read_as(self.encoding, source, labelled, options)

    def as_module(self, source: Any) -> tuple[nn.Module, Tensor]:
        """Return a plain torch module and its inputs (samples, steps, ...), for tools that explain a network.

        The inputs are padded with silence to one length. The module's `layers.0`, `layers.1`, … give the spikes.
        """
        frames = torch.from_numpy(self.read(source, labelled=False).batch(slice(None)))
        return BatchFirst(self.network).eval(), frames.transpose(0, 1).to(next(self.network.parameters()))


def save_model(model: Model, folder: PathLike) -> None:
    """Write `config.json` and `model.safetensors`."""
    config = {
        "architecture": asdict(model.network.architecture),
        "encoding": model.encoding.to_json(),
        "classes": list(model.classes),
        "settings": asdict(model.settings),
        "training": {name: getattr(model, name) for name in ("validation", "seconds", "stopped", "run", "history")},
    }
    tensors = {f"network.{name}": value for name, value in _stored(model.network).items()}
    if model.learner is not None:
        tensors |= {f"learner.{name}": value for name, value in model.learner.state_dict().items()}
    save_folder(folder, KIND, config, {name: value.detach().cpu().numpy() for name, value in tensors.items()})


def load_model(folder: PathLike) -> Model:
    """Open a saved model, or a shipped one by its name, "digits". A model folder of that name comes first."""
    with open_folder(locate(folder, DIGITS), KIND) as (config, arrays), torch.random.fork_rng([]):
        network = Network(Architecture(**config["architecture"]))
        encoding, classes = Encoding.from_json(config["encoding"]), tuple(map(str, config["classes"]))
        if len(classes) != network.architecture.classes or encoding.shape != network.architecture.shape:
            raise ValueError("its classes or its encoding do not fit its network")
        model = Model(network, encoding, classes, Settings(**config["settings"]), **config["training"])
        _restore(_stored(network), arrays, "network.")
        if any(name.startswith("learner.") for name in arrays):
            from .opzo.learner import Learner

            model.learner = Learner(network, model.settings)
            _restore(model.learner.state_dict(), arrays, "learner.")
    network.eval()
    return model


def _stored(network: nn.Module) -> dict[str, Tensor]:
    derived = {
        f"{path}.{name}"
        for path, module in network.named_modules()
        if isinstance(module, Neuron)
        for name, _ in module.named_buffers(recurse=False)
        if name in _DERIVED
    }
    return {name: value for name, value in network.state_dict().items() if name not in derived}


def _restore(state: dict[str, Tensor], arrays: dict[str, NDArray[Any]], prefix: str) -> None:
    for name, value in state.items():
        array = arrays[prefix + name]
        if array.shape != value.shape:
            raise ValueError(f"{name} has the shape {array.shape}, not {tuple(value.shape)}")
        value.copy_(torch.tensor(array))
