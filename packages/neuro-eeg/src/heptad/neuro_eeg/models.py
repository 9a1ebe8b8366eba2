"""Fitted decoders on disk."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from heptad.shared import InputError
from heptad.shared.files import PathLike
from heptad.shared.folders import open_folder, save_folder

from .catalogue import make_decoder
from .decoder import Decoder
from .locations import BACKBONE, DECODER, TOKENIZER, kind_of, locate
from .preparation import Preparation


def save_decoder(decoder: Decoder, folder: PathLike) -> None:
    """Write a fitted decoder, with its channels, rate, labels and the steps that made its trials."""
    if not hasattr(decoder, "channels_"):
        raise InputError("this decoder is not fitted yet; call fit before saving it")
    state, arrays = decoder._state()
    config = {
        "options": json.loads(json.dumps(decoder.get_params(deep=False), default=_plain)),
        "channels": decoder.channels_,
        "sfreq": decoder.sfreq_,
        "samples": decoder.samples_,
        "tmin": decoder.tmin_,
        "unit": "uV",
        "classes": decoder.classes_.tolist() if decoder.task == "classification" else None,
        "preparation": asdict(decoder.preparation_),
        "subjects": decoder.subjects_,
        "state": json.loads(json.dumps(state, default=_plain)),
    }
    save_folder(folder, DECODER, config, arrays)


def load_decoder(folder: PathLike, *, device: str = "auto") -> Decoder:
    """Open what `save_decoder` or `heptad eeg train` wrote."""
    place = locate(folder)
    if kind_of(place) in (BACKBONE, TOKENIZER):
        raise InputError(f"{folder}: is pre-trained and knows no labels; make a decoder of it with heptad eeg train")
    with open_folder(place, DECODER) as (config, arrays):
        options = config["options"] | ({"device": device} if "device" in config["options"] else {})
        decoder = make_decoder(options.pop("model"), **options)
        decoder.channels_, decoder.sfreq_ = tuple(config["channels"]), config["sfreq"]
        decoder.samples_, decoder.tmin_, decoder.subjects_ = config["samples"], config["tmin"], config["subjects"]
        decoder.preparation_ = Preparation.from_json(config["preparation"])
        if config["classes"] is not None:
            decoder.classes_ = np.array(config["classes"])
        decoder._restore(config["state"], arrays)
    return decoder


def _plain(value: Any) -> Any:
    """Return JSON for an option. A network that was passed as one is saved with the weights alone."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, type) or not hasattr(value, "state_dict"):
        raise InputError(f"the option {value!r} cannot be saved; a model folder holds numbers and text alone")
    return "(given as an object)"
