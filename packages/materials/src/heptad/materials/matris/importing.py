"""Reading the checkpoints of the authors' `matris` package: torch files with `config` and `state_dict`."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols
from numpy.polynomial import Chebyshev, Legendre
from scipy.optimize import brentq
from scipy.special import spherical_jn
from torch import Tensor

from heptad.shared.errors import InputError

from .architecture import ELEMENTS, Architecture
from .contacts import no_distances
from .model import Model
from .network.whole import empty_network

MOST_BYTES = 1 << 32
# The constructor's defaults, for a checkpoint that leaves an argument out.
_DEFAULTS = {
    "num_layers": 6, "node_feat_dim": 128, "edge_feat_dim": 128, "three_body_feat_dim": 128,
    "mlp_hidden_dims": (128, 128), "three_body_expansion": "sh", "num_radial": 7, "num_angular": 7, "max_l": 4,
    "max_n": 4, "envelope_exponent": 8, "norm_type": "rms", "pairwise_cutoff": 6, "three_body_cutoff": 4,
    "use_smoothed_for_delta_edge": False,
}  # fmt: skip
# Defaults too, and the only values that the paper's network has.
_FIXED = {
    "use_bias": False, "distance_expansion": "bessel", "graph_conv_mlp": "gatemlp", "activation_type": "silu",
    "is_conservation": True,
}  # fmt: skip


def from_checkpoint(path: Path) -> Model:
    """Return the model in the published form. Nothing in the file is executed."""
    config, state = _read(path)
    try:
        design = _design(config)
        network, source = empty_network(design), _Source(state)
        weights = _embeddings(source, design, config) | _heads(source, design)
        for block in range(design.blocks):
            weights |= _block(source, block, design)
        weights["elements"] = torch.cat([weights["elements"], network.elements.detach()[len(weights["elements"]) :]])
        network.load_state_dict(weights)
        references = np.zeros(ELEMENTS)
        if referenced := "reference_energy.fc.weight" in state:
            if not config.get("is_intensive", True):
                raise InputError("it adds a reference per atom to a total energy (is_intensive is False)")
            references[:94] = source("reference_energy.fc.weight")[0].double().numpy()
        if source.left:
            raise InputError(f"it has weights that this network lacks, such as {next(iter(source.left))}")
    except InputError as error:
        raise InputError(f"{path}: cannot be imported: {error}") from None
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(f"{path}: its weights do not fit its settings ({cause})") from None
    # The references are a least-squares fit, which left zero for an element that the training set lacked.
    elements = tuple(chemical_symbols[z + 1] for z in range(94) if abs(references[z]) > 1e-8 or not referenced)
    labels = ("energy", "forces", "stress", "magmoms")
    return Model(network, elements, labels, references, no_distances(), {"imported": path.name})


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path}: holds more than the limit of {MOST_BYTES:,} bytes")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except Exception as error:  # torch's unpickler fails in every way on another kind of file
        if "Unsupported global" in str(error):
            raise InputError(
                f"{path}: holds Python objects beside its weights, and opening those could run code. If you trust it, "
                "load it yourself, and torch.save only its entries config and state_dict"
            ) from None
        raise InputError(f"{path}: is neither a model folder nor a whole checkpoint of the matris package") from None
    if not (
        isinstance(content, Mapping) and all(isinstance(content.get(k), Mapping) for k in ("config", "state_dict"))
    ):
        raise InputError(f"{path}: is no checkpoint of the matris package, which has the entries config and state_dict")
    config = {key: value.lower() if isinstance(value, str) else value for key, value in content["config"].items()}
    # Distributed training and torch.compile put their own names in front.
    state = {str(k).removeprefix("module.").removeprefix("_orig_mod."): v for k, v in content["state_dict"].items()}
    return _DEFAULTS | _FIXED | config, state


def _design(config: Mapping[str, Any]) -> Architecture:
    for key, value in _FIXED.items():
        if config[key] != value:
            raise InputError(f"its {key} is {config[key]!r}, and only {value!r} is the paper's network")
    if len({config[f"{part}_feat_dim"] for part in ("node", "edge", "three_body")}) > 1:
        raise InputError("its atoms, bonds and angles have features of different widths")
    fourier, head = config["three_body_expansion"] == "fourier", config["mlp_hidden_dims"]
    return Architecture(
        blocks=config["num_layers"],
        width=config["node_feat_dim"],
        cutoff=float(config["pairwise_cutoff"]),
        angle_cutoff=float(min(config["three_body_cutoff"] or np.inf, config["pairwise_cutoff"])),
        head=(head,) if isinstance(head, int) else head,
        norm=config["norm_type"],
        radial_terms=config["num_radial"],
        angle_terms=config["num_angular"] if fourier else config["max_l"],
        angle_basis="fourier" if fourier else "chebyshev",
        envelope_power=config["envelope_exponent"],
        smooth=False,
        enveloped_bonds=bool(config["use_smoothed_for_delta_edge"]),
    )


class _Source:
    """Hands out each of the checkpoint's tensors once, so that none is passed over in silence."""

    def __init__(self, state: Mapping[str, Tensor]) -> None:
        self.left = dict(state)

    def __call__(self, name: str) -> Tensor:
        if not (value := self.left.pop(name).detach().float()).isfinite().all():
            raise InputError(f"{name} has numbers that are not finite")
        return value

    def matrix(self, layer: str) -> Tensor:
        return self(f"{layer}.weight").T


def _embeddings(source: _Source, design: Architecture, config: Mapping[str, Any]) -> dict[str, Tensor]:
    weights = {
        "elements": source("atom_embedding.embedding.weight"),
        "atom_in": source.matrix("atom_embedding.atom_swish_layer.linear"),
        "bond_basis.frequencies": source("edge_embedding.pairwise_rbf_expansion.frequencies"),
        "short_basis.frequencies": source("edge_embedding.threebody_rbf_expansion.frequencies"),
        "bond_in": source.matrix("edge_embedding.edge_linear1"),
        "bond_mid": source.matrix("edge_embedding.edge_linear2"),
        "bond_norm.weight": source("edge_embedding.edge_init_norm.weight"),
        "bond_norm.bias": source("edge_embedding.edge_init_norm.bias"),
        "bond_out": source.matrix("edge_embedding.swish_layer.linear"),
        "angle_in": source.matrix("three_body_embedding.angle_embedding"),
        "angle_out": source.matrix("three_body_embedding.swish_layer.linear"),
    }
    if design.angle_basis == "fourier":
        return weights | {"angle_basis.frequencies": source("three_body_embedding.expansion.frequencies")}
    if config["max_n"] != config["max_l"]:
        raise InputError("its max_n and max_l differ")
    harmonics = _harmonics(design.angle_terms, design.cutoff) * source("three_body_embedding.expansion.factor")
    return weights | {"angle_in": harmonics @ weights["angle_in"]}


def _harmonics(size: int, cutoff: float) -> Tensor:
    """Return the "SH" basis in Chebyshev terms, [size, size²].

    Its term (l, n) is j_l(z r/c) / |j_(l+1)(z)| · Y_l0(θ), with z the n-th zero of j_l. The authors pass the length of
    a unit vector for r, so the radial factor is a constant, and the term is a polynomial in cos θ.
    """
    columns, grid = [], np.arange(1.0, 40, 0.25)
    for ell in range(size):
        polynomial = np.pad(Legendre.basis(ell).convert(kind=Chebyshev).coef, (0, size - ell - 1))
        for start in grid[:-1][np.diff(np.sign(spherical_jn(ell, grid))) != 0][:size]:
            z = brentq(lambda x, order: spherical_jn(order, x), start, start + 0.25, args=(ell,))
            radial = spherical_jn(ell, z / cutoff) / abs(spherical_jn(ell + 1, z))
            columns.append(radial * np.sqrt((2 * ell + 1) / (4 * np.pi)) * polynomial)
    return torch.tensor(np.stack(columns, 1), dtype=torch.float32)


def _heads(source: _Source, design: Architecture) -> dict[str, Tensor]:
    weights = {f"norm.{k}": source(f"readout_norm.{k}") for k in ("weight", "bias")[: 1 + (design.norm == "layer")]}
    for ours, theirs, hidden in (("energy_head", "energy_head", len(design.head)), ("moment_head", "magmom_head", 1)):
        for layer in range(hidden + 1):
            for k in ("weight", "bias"):
                weights[f"{ours}.{2 * layer}.{k}"] = source(f"{theirs}.{theirs}.layers.{3 * layer}.{k}")
    return weights | {"scale": torch.ones(())}


def _block(source: _Source, number: int, design: Architecture) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {}
    for graph in ("line", "atom"):
        theirs = f"interaction_block.{number}.attn_block_{graph}_graph"
        logits = [source.matrix(f"{theirs}.{side}_weight_linear") for side in ("target", "source")]
        attention = {"logits": torch.cat(logits, 1)} | _carries(source, theirs)
        attention |= _gated(source, f"{theirs}.edge_nonlinear_update", "message", [[1], [2], [0]], design)
        attention |= _gated(source, f"{theirs}.node_nonlinear_update", "update", [[0], [1, 2]], design)
        theirs = f"interaction_block.{number}.refine_block_{graph}_graph"
        refinement = {"envelope": source.matrix(f"{theirs}.learnable_envelope")} | _carries(source, theirs)
        order = [[2], [3], [0], [1]] if graph == "line" else [[1], [2], [0]]
        refinement |= _gated(source, f"{theirs}.edge_nonlinear_update", "message", order, design)
        for part in ("node", "edge"):
            for end, layer in (("in", 0), ("out", 3)):
                refinement[f"{part}_{end}"] = source.matrix(f"{theirs}.{part}_FFN.layers.{layer}")
        for kind, own in (("attention", attention), ("refinement", refinement)):
            weights |= {f"blocks.{number}.{graph}_{kind}.{key}": value for key, value in own.items()}
    return weights


def _carries(source: _Source, layer: str) -> dict[str, Tensor]:
    return {f"{part}_carry": source(f"{layer}.{part}_res_weight")[0] for part in ("node", "edge")}


def _gated(source: _Source, theirs: str, ours: str, order: list[list[int]], design: Architecture) -> dict[str, Tensor]:
    """`order` lists, for each of our inputs, the parts of the authors' joined input that it stands for."""

    def both(name: str) -> list[Tensor]:
        return [source(f"{theirs}.{name.format(half)}") for half in ("core", "gate")]

    parts = torch.split(torch.cat(both("mlp_{}.layers.0.weight")).T, design.width)
    weights = {f"{ours}.first.{k}": torch.cat([parts[part] for part in own]) for k, own in enumerate(order)}
    rows = ["mlp_{}.layers.0.bias", "mlp_{}.layers.3.bias", "{}_norm.weight", "{}_norm.bias"]
    affine = torch.stack([torch.cat(both(row)) for row in rows[: 3 + (design.norm == "layer")]])
    return weights | {f"{ours}.second": torch.stack(both("mlp_{}.layers.3.weight")).mT, f"{ours}.affine": affine}
