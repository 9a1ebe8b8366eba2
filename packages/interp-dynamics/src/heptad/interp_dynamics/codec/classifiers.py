"""Image classifiers from timm, Hugging Face or a folder, with their own preprocessing."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from heptad.shared.devices import choose_device
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike, read_text

from .images import read_image
from .measuring import Array


@dataclass(frozen=True)
class Classifier:
    """A torch model, and `prepare`, which turns an RGB image into one input of shape (colours, height, width).

    `mean` and `std` are those by which `prepare` normalises pixels in [0, 1]; pictures undo them. `classes` names the
    outputs, with commas between synonyms.
    """

    model: nn.Module
    prepare: Callable[[Image.Image], Tensor]
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    classes: Sequence[str] = ()
    name: str = ""

    def read(self, path: PathLike) -> Tensor:
        """Return the model's input for an image file."""
        return self.prepare(read_image(path))

    def picture(self, x: Tensor) -> Array:
        """Return an input as the model sees it, as (height, width, 3) in [0, 1]."""
        pixels = x.permute(1, 2, 0).cpu().numpy() * np.asarray(self.std) + np.asarray(self.mean)
        return np.asarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).clip(0, 1))


@dataclass(frozen=True)
class Inputs:
    """Image files as a sequence of inputs, each read when it is needed."""

    classifier: Classifier
    paths: Sequence[Path]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        return self.classifier.read(self.paths[index])


def digest(*tensors: Tensor) -> str:
    """Return a fingerprint of these values."""
    state = hashlib.sha256()
    for tensor in tensors:
        state.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()[:32]


def fingerprint(classifier: Classifier) -> str:
    """Return a fingerprint of the model's weights."""
    return digest(*(value for value in classifier.model.state_dict().values() if isinstance(value, Tensor)))


def output_name(classifier: Classifier, output: int) -> str:
    """Return the first name of an output, or its number."""
    return classifier.classes[output].split(",")[0] if output < len(classifier.classes) else str(output)


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def outputs_named(classifier: Classifier, labels: Sequence[str], width: int) -> dict[str, list[int]]:
    """Return the outputs that each label may mean, by name, synonym, WordNet ID or number."""
    first: dict[str, list[int]] = {}
    later: dict[str, list[int]] = {}
    for output, name in enumerate(classifier.classes):
        main, *synonyms = name.split(",")
        first.setdefault(_key(main), []).append(output)
        for key in {_key(name), *map(_key, synonyms)}:
            later.setdefault(key, []).append(output)
    found = {}
    for label in dict.fromkeys(labels):
        wnid = re.match(r"n[0-9]{8}(?![0-9])", label)
        key = wnid[0] if wnid else _key(label)
        number = [int(label)] if re.fullmatch("[0-9]{1,9}", label) and int(label) < width else []
        found[label] = (key and (first.get(key) or later.get(key))) or number
    return found


def match_outputs(named: Mapping[str, list[int]], labels: Sequence[str], predicted: Sequence[int]) -> dict[str, int]:
    """Return each label's output: of those that it may mean, or else of all, the one predicted most for its images."""
    votes: dict[str, Counter[int]] = {}
    for label, output in zip(labels, predicted, strict=True):
        votes.setdefault(label, Counter())[output] += 1
    return {label: max(named[label] or counts, key=counts.__getitem__) for label, counts in votes.items()}


def load_classifier(source: PathLike, *, device: str = "auto") -> Classifier:
    """Load a pretrained classifier by its timm name, its Hugging Face name, or from a folder saved by either library.

    No code is taken from the source.
    """
    where = choose_device(device)
    name = re.sub(r"^(hf[-_]hub:|local-dir:|https://huggingface\.co/)", "", str(source))
    try:
        classifier = _load(name)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the libraries, the hub and the weights' formats each have their own
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        raise InputError(f"{source}: is neither a folder nor a name that loads as a classifier ({cause})") from None
    classifier.model.eval().requires_grad_(False).to(where)
    if all(parameter.ndim <= 4 for parameter in classifier.model.parameters()):
        with torch.no_grad():
            trial = classifier.prepare(Image.new("RGB", (256, 256)))[None].to(where)
            # Convolutions are quicker with channels last, which a model that calls `view` may not allow.
            for layout in (torch.channels_last, torch.contiguous_format):
                try:
                    classifier.model.to(memory_format=layout)(trial)
                    break
                except RuntimeError:
                    continue
    return classifier


def _load(name: str) -> Classifier:
    if Path(name).is_file():
        raise InputError(f"{name}: is a file; give the model's folder, which holds config.json and the weights")
    if local := Path(name).is_dir():
        if not Path(name, "config.json").exists():
            raise InputError(f"{name}: has no config.json; give a folder that timm or transformers saved")
        name = str(Path(name).resolve())
        settings = Path(name, "config.json")
    elif name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"{name}: there is no such folder")
    elif "/" in name:
        from huggingface_hub import hf_hub_download

        settings = Path(hf_hub_download(name, "config.json"))
    else:
        return _from_timm(name, name)
    config = json.loads(read_text(settings, limit=1 << 26))
    if "model_type" in config:
        return _from_transformers(name)
    if "architecture" not in config:
        raise InputError(f"{settings}: describes neither a timm model nor one of transformers")
    return _from_timm(f"local-dir:{name}" if local else f"hf-hub:{name}", name)


def _imagenet_classes() -> list[str]:
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return [f"{info.index_to_description(i, detailed=False)}, {wnid}" for i, wnid in enumerate(info.label_names())]


def _from_timm(identifier: str, name: str) -> Classifier:
    import timm

    model = timm.create_model(identifier, pretrained=True)
    if not model.num_classes:
        raise InputError(f"{name}: has no classifier on top of its features")
    config = timm.data.resolve_data_config({}, model=model)
    transform, mode = timm.data.create_transform(**config), "L" if config["input_size"][0] == 1 else "RGB"
    names = model.pretrained_cfg.get("label_names") or (_imagenet_classes() if model.num_classes == 1000 else [])
    classes = [names.get(str(i), str(i)) for i in range(model.num_classes)] if isinstance(names, dict) else names
    mean, std = config["mean"], config["std"]
    return Classifier(model, lambda image: transform(image.convert(mode)), mean, std, list(map(str, classes)), name)


def _from_transformers(name: str) -> Classifier:
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    safe: dict[str, Any] = {"trust_remote_code": False}
    model, loading = AutoModelForImageClassification.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, **safe
    )
    if missing := sorted(key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise InputError(f"{name}: is not a trained image classifier, since it has no weights for {missing[0]}")
    processor = AutoImageProcessor.from_pretrained(name, **safe)
    mode = "L" if getattr(model.config, "num_channels", 3) == 1 else "RGB"

    def prepare(image: Image.Image) -> Tensor:
        return torch.as_tensor(processor(image.convert(mode), return_tensors="pt")["pixel_values"][0])

    classes = [str(model.config.id2label.get(i, i)) for i in range(model.config.num_labels)]
    if len(classes) == 1000 and classes[0].startswith("tench"):
        classes = [f"{own}, {usual}" for own, usual in zip(classes, _imagenet_classes(), strict=True)]
    config = getattr(processor, "data_config", {})
    if getattr(processor, "do_normalize", False):
        config = {"mean": processor.image_mean, "std": processor.image_std}
    return Classifier(model, prepare, config.get("mean", (0.0,)), config.get("std", (1.0,)), classes, name)
