"""A list of molecules as the network's input."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..design import Design
from ..species import ATOM_SIZES, PAIR_SIZES, conformer_of, species_of


@dataclass(frozen=True)
class Inputs:
    """The trunk has T tokens, and the cluster N atoms. With all copies in the trunk, they are the same."""

    atoms: Tensor  # (T, features)
    pairs: Tensor  # (T, T, features), zero between molecules
    reference: Tensor  # (T, 3), each molecule centred and turned at random
    radii: Tensor  # (T,)
    labels: Tensor  # (4, T): each token's molecule, species, copy, and index in its molecule
    tokens: Tensor  # (N,): the token that stands for each atom
    kinds: Tensor  # (N, N): the pair of tokens that stands for each pair of atoms, as a row of (T², ...)
    molecules: Tensor  # (N,): each atom's molecule

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(*(getattr(self, entry.name).to(device) for entry in fields(self)))


def inputs_for(smiles: Sequence[str], design: Design, conformer: int, rng: np.random.Generator) -> Inputs:
    """Describe these molecules, in this order. `conformer` seeds the reference conformers.

    Copies are interchangeable, so a pair of atoms is known by the two places in their species, and by whether they
    share a molecule. Two copies of each species hold every such pair.
    """
    names, shown, owners = list(dict.fromkeys(smiles)), list[tuple[int, int]](), []
    for place, name in enumerate(smiles):
        kind, copy = names.index(name), smiles[:place].count(name)
        if not design.copies or copy < design.copies:
            shown.append((kind, copy))
        owners.append((kind, copy))
    parts = [species_of(names[kind]) for kind, _ in shown]
    sizes = [len(part.atoms) for part in parts]
    edges = np.r_[0, np.cumsum(sizes)]
    starts, total = dict(zip(shown, edges.tolist(), strict=False)), int(edges[-1])
    pairs = np.zeros((total, total, len(PAIR_SIZES)), np.int64)
    for part, start, stop in zip(parts, edges, edges[1:], strict=False):
        pairs[start:stop, start:stop] = part.pairs
    turns = Rotation.random(len(shown), rng).as_matrix().astype(np.float32)
    reference = [conformer_of(names[kind], conformer) @ turn for (kind, _), turn in zip(shown, turns, strict=True)]
    labels = np.array([(number, *pair) for number, pair in enumerate(shown)]).repeat(sizes, 0).T

    counts = [len(species_of(name).atoms) for name in smiles]
    within = np.concatenate([np.arange(count) for count in counts])
    molecules = np.repeat(np.arange(len(smiles)), counts)

    def tokens_of(copy: int) -> np.ndarray:
        firsts = [
            starts.get((kind, copy), starts[kind, 0]) if design.copies else starts[kind, own] for kind, own in owners
        ]
        return np.asarray(np.repeat(firsts, counts) + within)

    tokens = tokens_of(0)
    kinds = total * tokens[:, None] + np.where(molecules[:, None] == molecules, tokens, tokens_of(1))
    arrays = (
        np.concatenate([part.atoms for part in parts]).reshape(-1, len(ATOM_SIZES)),
        pairs,
        np.concatenate(reference),
        np.concatenate([part.radii for part in parts]),
        np.vstack([labels, np.concatenate([np.arange(size) for size in sizes])]),
        tokens,
        kinds,
        molecules,
    )
    return Inputs(*map(torch.from_numpy, arrays))
