"""Predicting known crystals from their molecules alone, and judging the samples."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from rdkit import Chem

from heptad.shared import ComputationError, InputError
from heptad.shared.files import PathLike
from heptad.shared.jobs import workers

from ..crystals.crystal import Crystal, graph_of
from ..crystals.packing import Verdict, judge, rates
from ..crystals.packing.comparing import check_comparison
from .composition import Composition, mirrored, of_counts
from .corpus import Crystals, Progress, crystals_of, fingerprint, main_molecules, skeleton
from .model import Model, as_model
from .predicting import COPIES, check_counts, clusters

SHELL = 15
# A neutral partner that is one of these counts as a solvent.
SOLVENTS = (
    "CO CCO CC(C)O CCCO CCCCO CC(C)=O CC#N ClCCl ClC(Cl)Cl ClC(Cl)(Cl)Cl ClCCCl CS(C)=O CN(C)C=O CC(=O)N(C)C C1CCOC1 "
    "C1COCCO1 CCOCC CCOC(C)=O c1ccccc1 Cc1ccccc1 Clc1ccccc1 c1ccncc1 CCCCC CCCCCC S=C=S C[N+](=O)[O-] CC(=O)O"
)


@dataclass(frozen=True)
class Trial:
    """The verdicts on one compound's samples. It is `fitted` if the model was trained on its main molecule."""

    name: str
    kind: str
    fitted: bool
    verdicts: tuple[Verdict, ...] = field(repr=False)
    seconds: float = field(repr=False)


@dataclass(frozen=True)
class Evaluation:
    """`summary` has a row for the held-out compounds, one for each kind of them, and one for those that were fitted."""

    trials: tuple[Trial, ...] = field(repr=False)
    summary: dict[str, dict[str, float]]
    skipped: tuple[str, ...]


def kind_of(crystal: Crystal) -> str:
    """Return single, salt, co-crystal, solvate or hydrate."""
    names = sorted({molecule.smiles for molecule in crystal.molecules}, key=lambda name: len(graph_of(name).numbers))
    if any(Chem.GetFormalCharge(graph_of(name).mol) for name in names):
        return "salt"
    if not (partners := set(map(skeleton, names)) - {skeleton(names[-1])}):
        return "single"
    others = partners - {skeleton("O")}
    return "co-crystal" if others - set(map(skeleton, SOLVENTS.split())) else "solvate" if others else "hydrate"


def summarise(trials: Sequence[Trial]) -> dict[str, float]:
    """Return the paper's rates, the molecules matched, and the share of single copies with the right conformer."""
    matched = [[verdict.matched for verdict in trial.verdicts] for trial in trials]
    every = [verdict for trial in trials for verdict in trial.verdicts]
    return {
        "crystals": len(trials),
        **rates(trial.verdicts for trial in trials),
        "matched": float(np.mean(np.concatenate(matched))),
        "best_matched": float(np.mean([max(row) for row in matched])),
        "rmsd1_median": float(np.median([verdict.rmsd1_median for verdict in every])),
        "seconds_per_sample": sum(trial.seconds for trial in trials) / len(every),
    }


def evaluate(
    model: Model | PathLike,
    crystals: Crystals,
    *,
    samples: int = 30,
    copies: int = COPIES,
    steps: int | None = None,
    repel: bool = False,
    tolerance: float = 1.0,
    seed: int = 0,
    jobs: int = 1,
    scheduler: str | None = None,
    device: str = "auto",
    on_progress: Progress | None = None,
) -> Evaluation:
    """Sample each compound, and judge by the best of its crystals. Ctrl-C returns the compounds that are finished.

    Crystals with the same molecules in the same ratio are forms of one compound.
    """
    check_comparison(SHELL, tolerance)
    check_counts(samples, copies, seed)
    model, (found, skipped) = as_model(model, device), crystals_of(crystals, on_progress)
    forms: dict[tuple[tuple[str, int], ...], list[Crystal]] = {}
    for crystal in found:
        forms.setdefault(_compound(crystal), []).append(crystal)
    trials: dict[int, Trial] = {}
    with workers(jobs, scheduler) as spread:
        try:
            run = partial(_trial, model, samples, copies, steps, repel, tolerance, seed)
            for done, (place, trial) in enumerate(spread(run, forms.values()), 1):
                trials |= {} if isinstance(trial, str) else {place: trial}
                skipped += [trial] if isinstance(trial, str) else []
                if on_progress:
                    on_progress(done / len(forms), f"{done} of {len(forms)} compounds")
        except KeyboardInterrupt:
            if not trials:
                raise
            skipped.append(f"the compounds after the first {len(trials)} of {len(forms)}: stopped early.")
    if not trials:
        raise InputError(f"no crystal can be predicted. {' '.join(skipped[:3])}".strip())
    ordered = [trials[place] for place in sorted(trials)]
    fresh = [trial for trial in ordered if not trial.fitted]
    kinds = sorted({trial.kind for trial in fresh})
    rows = {"held out": fresh} | {kind: [t for t in fresh if t.kind == kind] for kind in kinds if len(kinds) > 1}
    rows["fitted"] = [trial for trial in ordered if trial.fitted]
    return Evaluation(tuple(ordered), {name: summarise(row) for name, row in rows.items() if row}, tuple(skipped))


def _composition(crystal: Crystal) -> Composition:
    return of_counts(Counter(molecule.smiles for molecule in crystal.molecules))


def _compound(crystal: Crystal) -> tuple[tuple[str, int], ...]:
    """Return what a compound's forms share, and their mirror images too."""
    counts = _composition(crystal).counts.items()
    hands = ([(graph_of(name).mol, n) for name, n in counts], [(mirrored(graph_of(name).mol), n) for name, n in counts])
    return min(tuple(sorted((Chem.MolToSmiles(mol), n) for mol, n in hand)) for hand in hands)


def _trial(
    model: Model,
    samples: int,
    copies: int,
    steps: int | None,
    repel: bool,
    tolerance: float,
    seed: int,
    forms: list[Crystal],
) -> Trial | str:
    """Return a compound's trial, or why it has none."""
    composition, began = _composition(forms[0]), time.perf_counter()
    try:
        composition.check(model.elements)
        drawn = [cluster for _, cluster in clusters(model, composition, samples, copies, steps, seed, repel=repel)]
    except (InputError, ComputationError) as error:
        return f"{forms[0].name}: {error}."
    seconds, fitted = time.perf_counter() - began, any(fingerprint(n) in model._seen for n in main_molecules(forms[0]))
    verdicts = tuple(judge(cluster, forms, size=SHELL, tolerance=tolerance) for cluster in drawn)
    return Trial(forms[0].name, kind_of(forms[0]), fitted, verdicts, seconds)
