"""Opening a Hugging Face causal model, finding its layers, and telling it from another."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from heptad.shared.devices import choose_device
from heptad.shared.errors import InputError
from heptad.shared.files import PathLike

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# Weights that were rounded to bfloat16 are still the same weights.
_ROUNDING = 2.0**-7
_SAMPLES = 64


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    """Return the named precision. auto is bfloat16 where the processor has instructions for it."""
    if name in DTYPES:
        return DTYPES[name]
    if name != "auto":
        raise InputError(f"dtype {name!r} is not known; choose auto, {' or '.join(DTYPES)}")
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if native else torch.float32


def load_model(name: PathLike, *, device: str = "auto", dtype: str = "auto") -> tuple[Any, Any]:
    """Return the model and the tokenizer of a Hugging Face name or folder. Only safetensors are read, and no code."""
    where = choose_device(device)
    precision = choose_dtype(dtype, where)
    if not Path(name).is_dir() and (Path(name).exists() or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", str(name))):
        raise InputError(f"{name}: is neither a model's folder nor a Hugging Face name such as owner/model")
    import transformers
    from safetensors import SafetensorError

    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            str(name), dtype=precision, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(str(name), trust_remote_code=False)
    except (OSError, ValueError, KeyError, ImportError, RuntimeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"{name}: cannot be opened as a causal language model: {cause}") from None
    finally:
        if bars:
            transformers.logging.enable_progress_bar()
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name}: is not a whole causal language model, since it lacks {missing[0]}")
    if not tokenizer("Hello", add_special_tokens=False)["input_ids"]:
        raise InputError(f"{name}: has no tokenizer; save one beside the model")
    return model.to(where), tokenizer


def find_blocks(model: Any) -> tuple[list[nn.Module], nn.ModuleList]:
    """Return the modules from the model down to the owner of its layers, and the layers."""
    config = getattr(model, "config", None)
    if config is None or not hasattr(model, "generate") or getattr(config, "is_encoder_decoder", False):
        raise InputError(f"{type(model).__name__} is not a Hugging Face causal language model")
    depth = getattr(config.get_text_config(), "num_hidden_layers", None)
    stacks = [(n, m) for n, m in model.named_modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
    if not stacks:
        raise InputError(f"{type(model).__name__} keeps its layers in no single list, so they cannot be steered")
    name, blocks = max(stacks, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))
    parts = name.split(".")
    return [model.get_submodule(".".join(parts[:count])) for count in range(len(parts))], blocks


def describe(model: Any, layer: int) -> dict[str, Any]:
    """Return what tells a model from others: its shape, and a few weights of its embedding and of one layer."""
    blocks = find_blocks(model)[1]
    config = model.config.get_text_config()
    matrices = (weight for block in blocks[layer : layer + 1] for weight in block.parameters() if weight.ndim == 2)
    return {
        "type": config.model_type,
        "depth": len(blocks),
        "width": config.hidden_size,
        "weights": [_sample(model.get_input_embeddings().weight), _sample(next(matrices, None))],
    }


def check_same(model: Any, layer: int, description: dict[str, Any], name: str) -> None:
    """Refuse a model other than the described one. Quantised and offloaded weights are not compared."""
    found = describe(model, layer)
    fitted, given = ("{type} with {depth} layers of width {width}".format(**each) for each in (description, found))
    if fitted != given:
        raise InputError(f"the steering was fitted for {name} ({fitted}), and this model is {given}; fit it again")
    for ours, theirs in zip(description["weights"], found["weights"], strict=True):
        if ours and theirs and any(abs(a - b) > _ROUNDING * abs(a) + 1e-6 for a, b in zip(ours, theirs, strict=False)):
            raise InputError(f"the steering was fitted for {name}, and this model has other weights; fit it again")


def _sample(matrix: Tensor | None) -> list[float]:
    if matrix is None or matrix.is_meta or not matrix.is_floating_point() or matrix.element_size() < 2:
        return []
    return [float(f"{value:.5g}") for value in matrix.detach().diagonal()[:_SAMPLES].tolist()]
