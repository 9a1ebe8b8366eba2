"""What comes before the first update: the split, and a model that fits the frames."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols

from heptad.shared.errors import InputError

from .architecture import ELEMENTS, Architecture
from .contacts import no_distances, note_distances
from .learning.start import fit_references, periodic_table
from .model import Model, graph_of, is_trained
from .network.whole import Network
from .predicting import results_of

MOST_VALIDATION, MOST_OFFSET_FRAMES = 2000, 1000


def split(frames: Sequence[Atoms]) -> tuple[list[Atoms], list[Atoms]]:
    """Set aside every tenth frame, or fewer of very many, but never the last that holds an element."""
    stride = max(10, -(-len(frames) // MOST_VALIDATION))
    holders = Counter(z for atoms in frames for z in set(atoms.numbers))
    aside: set[int] = set()
    for candidates, most in ((range(stride - 1, len(frames), stride), len(frames)), (range(len(frames))[::-1], 1)):
        for number in candidates:
            elements = set(frames[number].numbers)
            if len(aside) < most and all(holders[z] > 1 for z in elements):
                holders.subtract(elements)
                aside.add(number)
    if not aside:
        raise InputError("there are too few frames to set one aside; give more, or others with --validation")
    return [atoms for n, atoms in enumerate(frames) if n not in aside], [frames[n] for n in sorted(aside)]


def fresh_model(design: Architecture, seed: int) -> Model:
    """Return a model that has seen nothing."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = Network(design).float()
    network.elements.data.copy_(torch.from_numpy(periodic_table(design.width, seed)))
    return Model(network, (), (), np.zeros(ELEMENTS), no_distances())


def fitted_to(
    model: Model, frames: Sequence[Atoms], numbers: Sequence[int], labels: Sequence[str]
) -> tuple[Model, list[str]]:
    """Return the model with the frames' elements, distances, force scale and references, and remarks on them.

    `numbers` are the frames' places among the user's, for messages.
    """
    # Denoising alone moves the features from under the heads, and so undoes what a model had learnt of labels.
    if not (trained := is_trained(model) and bool(labels)):
        model = replace(model, elements=(), labels=(), references=np.zeros(ELEMENTS))
    notes = _left_open(model, frames, labels)
    model = replace(
        model,
        elements=tuple(sorted(_elements(frames).union(model.elements), key=atomic_numbers.__getitem__)),
        labels=tuple(dict.fromkeys([*model.labels, *labels])),
        closest=model.closest.copy(),
    )
    notes += _measure(model, frames, numbers)
    if not trained and "forces" in labels:
        sizes = [np.sqrt(np.square(a.calc.results["forces"]).mean()) for a in frames if "forces" in a.calc.results]
        model.network.scale.fill_(float(np.clip(np.mean(sizes), 0.05, 2)))
    if "energy" in labels:
        model.references = model.references + _offsets(
            model, [a for a in frames if "energy" in a.calc.results], trained
        )
    return model, notes


def _elements(frames: Iterable[Atoms]) -> set[str]:
    return {chemical_symbols[z] for atoms in frames for z in set(atoms.numbers)}


def _left_open(start: Model, frames: Sequence[Atoms], labels: Sequence[str]) -> list[str]:
    """Say what the new model will answer for, although these frames do not settle it."""
    present, known, notes = _elements(frames), {*start.elements}, []
    if known and (new := present - known):
        notes.append(f"New to the model, and learnt from these frames alone: {', '.join(sorted(new))}.")
    if "energy" in labels and (others := len(known - present)):
        notes.append(f"The model's other {others} elements stay usable, but will drift and keep their old energy zero.")
    if dropped := [name for name in start.labels if name not in labels]:
        notes.append(f"The model still gives {', '.join(dropped)}, but without these labels it will drift unchecked.")
    zeroed = _elements(a for a in frames if "energy" in labels and "energy" in a.calc.results)
    if labels and (unset := present - zeroed - (known if "energy" in start.labels else set())):
        notes.append(
            f"No energy is learnt for {', '.join(sorted(unset))}, so compare the model's energies only within one "
            "composition."
        )
    return notes


def _measure(model: Model, frames: Sequence[Atoms], numbers: Sequence[int]) -> list[str]:
    """Note the closest distances, and say where the cutoffs do not suit the frames."""
    atoms = bonds = angles = 0
    for number, frame in zip(numbers, frames, strict=True):
        graph = graph_of(model, frame, number)
        note_distances(model.closest, graph)
        atoms, bonds, angles = atoms + len(frame), bonds + len(graph.ends), angles + len(graph.arms)
    design = model.network.design
    if not bonds:
        raise InputError(f"no two atoms are within {design.cutoff} Å; lengths must be in Å, or pass a larger --cutoff")
    if angles < atoms and any(frame.pbc.any() for frame in frames):
        return [
            f"Few atoms have two neighbours within {design.angle_cutoff} Å; try a larger --angle-cutoff and --cutoff."
        ]
    if angles > 200 * atoms and design.width <= 64:
        return [f"An atom has {angles / atoms:.0f} angles on average; a smaller --angle-cutoff would be much faster."]
    return []


def _offsets(model: Model, frames: Sequence[Atoms], trained: bool) -> np.ndarray:
    """Return the change of the references that takes up what the model's energies miss."""
    if not trained:
        return fit_references([a.numbers for a in frames], np.array([a.calc.results["energy"] for a in frames]))
    first_with = {z: n for n in range(len(frames))[::-1] for z in set(frames[n].numbers)}
    chosen = {*first_with.values(), *range(0, len(frames), -(-len(frames) // MOST_OFFSET_FRAMES))}
    sample = [frames[n] for n in sorted(chosen)]
    missed = [
        a.calc.results["energy"] - r["energy"] for a, (r, _) in zip(sample, results_of(model, sample), strict=True)
    ]
    return fit_references([a.numbers for a in sample], np.array(missed))
