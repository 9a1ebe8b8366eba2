"""How the commands word their results."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heptad.shared.training import Outcome

    from ..evaluation import Evaluation


def cells(*values: object) -> str:
    """Return a row of a table."""
    return "".join(f"{value!s:<13}" for value in values).rstrip()


def score_rows(evaluation: "Evaluation") -> dict[str, object]:
    """Return each score beside its baseline and its control."""
    rows: dict[str, object] = {}
    for score in evaluation.scores:
        if score.task == "label":
            rows["Balanced, %"] = cells("MindMix", "sound alone", "others' EEG", "chance", "luck")
        else:
            rows["Accuracy, %"] = cells("MindMix", "backward", "shifted EEG", "chance", "luck")
        own = f"{100 * score.mindmix:.1f}" + ("" if score.error is None else f" ± {100 * score.error:.1f}")
        others = (score.backward, score.audio_only, score.shifted, score.chance, score.luck)
        rows[f"{score.task.capitalize()}, {score.seconds:g} s"] = cells(
            own, *(f"{100 * v:.1f}" for v in others if v is not None)
        )
    heard = f"{evaluation.repeated_audio:.0%} of the audio was heard in training"
    return rows | {"Backward model": evaluation.backward, "Scored": f"{evaluation.seconds:,.0f} s; {heard}"}


def run_row(outcome: "Outcome") -> str:
    """Return how long a run took, and which weights it kept."""
    kept = f", kept update {outcome.best_update:,}" * (outcome.best_update != outcome.updates)
    return f"{outcome.updates:,} updates, {outcome.seconds:.0f} s{kept}"


def run_record(outcome: "Outcome") -> dict[str, Any]:
    """Return the same for a program."""
    return {name: getattr(outcome, name) for name in ("updates", "seconds", "stopped")}
