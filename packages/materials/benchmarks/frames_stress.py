"""How often the check of stress refuses sound labels, and how often it catches and mends spoilt ones.

Each training file is judged whole and in random subsets, as it should be and with each common mistake put in.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from ase import Atoms, units

from heptad.materials.frames import Labels, judge_stress, labels_of, read_frames, with_labels
from heptad.shared.benchmarks import run_rows

FILES = [f"mlearn/{element}_train.extxyz.gz" for element in ("Li", "Mo", "Si")] + [
    f"universal/{name}.xyz.gz"
    for name in ("mpf-TP", "mpf-alkali-TP", "random-TP", "mptrj-random-1k", "alexandria-random-1k")
]
SUBSETS = 5
MISTAKES = {
    "sound": lambda stress, volume: stress,
    "sign": lambda stress, volume: -stress,
    "GPa": lambda stress, volume: stress / units.GPa,
    "virial": lambda stress, volume: -stress * volume,
    "order": lambda stress, volume: stress[[0, 1, 2, 5, 3, 4]],
    "VASP": lambda stress, volume: -10 * stress[[0, 1, 2, 5, 3, 4]] / units.GPa,
}


@cache
def sound(file: str) -> list[tuple[Atoms, dict]]:
    """Return a file's frames and labels, with yz and xz put back where mlearn has them exchanged."""
    frames = [(atoms, labels_of(atoms)) for atoms in read_frames(Path(os.environ["HEPTAD_DATA"], "materials", file))]
    for atoms, labels in frames:
        if "/Mo_" in file or ("/Si_" in file and atoms.info["config_type"] in ("AIMD-NVT", "Vacancy")):
            labels["stress"] = labels["stress"][[0, 1, 2, 4, 3, 5]]
    return frames


def outcome(frames: list[tuple[Atoms, dict]], mistake: str) -> str:
    """Return the verdict's status, or "mended" for a refusal whose options give back the sound stress."""
    spoilt = [atoms.copy() for atoms, _ in frames]
    for atoms, (_, labels) in zip(spoilt, frames, strict=True):
        atoms.info.update(labels, stress=MISTAKES[mistake](labels["stress"], atoms.cell.volume))
    (verdict,) = judge_stress(spoilt)
    if verdict.status != "wrong" or not verdict.flags:
        return verdict.status
    options = {
        flag[2:].replace("-", "_"): value for flag, value in zip(verdict.flags[::2], verdict.flags[1::2], strict=True)
    }
    again = [labels_of(atoms).get("stress", np.zeros(6)) for atoms in with_labels(spoilt[:50], Labels(**options))]
    return "mended" if np.allclose(again, [labels["stress"] for _, labels in frames[:50]]) else "misadvised"


def count(file: str, size: int | None) -> dict[str, dict[str, int]]:
    frames = [(atoms, labels) for atoms, labels in sound(file) if "stress" in labels]
    rng = np.random.default_rng([1, size or 0])
    draws = [np.sort(rng.choice(len(frames), size, replace=False)) for _ in range(SUBSETS)] if size else None
    subsets = [[frames[n] for n in draw] for draw in draws] if draws else [frames]
    return {mistake: dict(Counter(outcome(subset, mistake) for subset in subsets)) for mistake in MISTAKES}


def verdicts() -> Iterator[tuple[str, Callable[[], object]]]:
    for file in FILES:
        for size in (None, 30, 10):
            yield f"{Path(file).name.split('.')[0]} {size or 'whole'}", partial(count, file, size)


if __name__ == "__main__":
    rows = run_rows("frames_stress", __doc__, [verdicts], needs_data=[verdicts], folder="materials")["verdicts"]
    print("| Frames | " + " | ".join(MISTAKES) + " |\n|---|" + "---|" * len(MISTAKES))
    for name, row in rows.items():
        cells = (", ".join(f"{n} {status}" for status, n in sorted(counts.items())) for counts in row.values())
        print(f"| {name} | " + " | ".join(cells) + " |")
