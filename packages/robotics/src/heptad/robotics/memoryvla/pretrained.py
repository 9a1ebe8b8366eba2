"""Hugging Face models: fetched by name once, and rebuilt from their descriptions ever after."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from heptad.shared.errors import InputError

IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@dataclass(frozen=True)
class Part:
    """All that a model needs but its weights."""

    config: dict[str, Any]
    tokenizer: str | None = None
    statistics: tuple[list[float], list[float]] = IMAGENET

    def build(self) -> Any:
        from transformers import AutoConfig, AutoModel

        return AutoModel.from_config(AutoConfig.for_model(**self.config), dtype=torch.float32, trust_remote_code=False)


def fetch(name: str, role: str) -> tuple[Part, Any]:
    """Return the description and the model of a name or folder, for the option `role`."""
    if Path(name).is_file() or (name.startswith((".", "/")) and not Path(name).exists()):
        raise InputError(f"--{role} {name}: is no folder; give a model's folder, or a name such as owner/model")
    from transformers import AutoConfig, AutoModel, AutoTokenizer, ImageProcessingMixin
    from transformers.models.auto.modeling_auto import (
        MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    )
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        config = getattr(config, "vision_config" if role == "vision" else "text_config", config)
        causal = (
            config.model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
        )
        if hasattr(config, "num_channels") != (role == "vision") or (role == "language-model" and not causal):
            kinds = {
                "vision": "an image encoder",
                "text": "a text encoder",
                "language-model": "a causal language model",
            }
            raise InputError(f"--{role} {name}: is a {config.model_type} model, and not {kinds[role]}")
        model = AutoModel.from_pretrained(name, config=config, dtype=torch.float32, trust_remote_code=False)
        described = json.loads(config.to_json_string(use_diff=False))
        described.pop("_name_or_path", None)
        if role != "vision":
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
            return Part(described, tokenizer.to_str()), model
        processor = ImageProcessingMixin.get_image_processor_dict(name)[0]
        statistics = processor.get("image_mean", IMAGENET[0]), processor.get("image_std", IMAGENET[1])
        return Part(described, None, statistics), model
    except InputError:
        raise
    except (OSError, ValueError, ImportError, AttributeError) as error:
        raise InputError(f"--{role} {name}: cannot be loaded ({str(error).strip().splitlines()[0]})") from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
