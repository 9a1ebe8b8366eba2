"""`heptad snn robustness` and `heptad snn analyse`."""

from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared import InputError
from heptad.shared.command import Device, Json, Plot, Seed, note, progress, report
from heptad.shared.devices import choose_device
from heptad.shared.pictures import save_figure
from heptad.shared.tables import write_table

from ..architecture import Architecture, parse_layers
from .options import Data, Labels, Saved, Sensor, Split, TimeUnit, check_files, numbers, reading, tell

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..data import Samples
    from ..model import Model

Analysis = tuple[dict[str, object], dict[str, Any], Callable[[], "Figure"]]


def robustness(
    model: Saved,
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write a row for each condition.")] = None,
    added: Annotated[str, typer.Option(help="Chances of a spike in each input bin, or none.")] = "0.01,0.02,0.05,0.1",
    dropped: Annotated[
        str, typer.Option(help="Chances of dropping each spike. Mixed noise pairs these with --added, in order.")
    ] = "0.1,0.3,0.5,0.7",
    epsilon: Annotated[
        str, typer.Option(help="Sizes of FGSM, BIM and PGD, in spikes a bin or as a share of white, or none.")
    ] = "0.003,0.01,0.03",
    attacker: Annotated[str | None, typer.Option(metavar="MODEL", help="Make the attacks on this other model.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="How often to draw the spike noise.")] = 1,
    split: Split = None,
    labels: Labels = None,
    time_unit: TimeUnit = None,
    sensor: Sensor = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Score a model under added, dropped and mixed spikes, and under gradient attacks."""
    check_files([out, plot], model, attacker, data, labels)
    rates = {"added": numbers(added, "--added"), "dropped": numbers(dropped, "--dropped")}
    sizes = numbers(epsilon, "--epsilon")
    from ..evaluation import evaluate_robustness
    from ..robustness import ATTACKS

    trained = _load(model, device)
    other = None if attacker is None else _load(attacker, device)
    if other is not None and (other.encoding, other.classes) != (trained.encoding, trained.classes):
        raise InputError(f"{attacker}: has another encoding or other classes than {model}; train both on the same data")
    samples = _labelled(trained, data, split, reading(labels, time_unit, sensor))
    with progress("Testing") as show:
        options = {"epsilons": sizes, "repeats": repeats, "seed": seed, "on_progress": show}
        conditions = evaluate_robustness(trained, samples, attacker=other, **rates, **options)
    if any(rates.values()) and not any(c.kind in ("added", "dropped") for c in conditions):
        note("The input is not spikes, so none are added or dropped.")
    rows = [asdict(condition) for condition in conditions]
    if out:
        write_table(out, list(rows[0]), [list(row.values()) for row in rows])
    if plot:
        from ..plots import plot_robustness

        save_figure(plot_robustness(conditions), plot)
    table: dict[str, object] = {"Clean": f"{conditions[0].accuracy:.1%} of {len(samples):,}"}
    for c in conditions[1:]:
        level = f"+{c.added:g} -{c.dropped:g}" if c.kind == "mixed" else f"{c.added + c.dropped + c.epsilon:g}"
        title = c.kind.upper() if c.kind in ATTACKS else c.kind.capitalize()
        table[title] = f"{table.get(title, '')}{f'{level}: {c.accuracy:.1%}':<20}"
    table = {name: str(row).rstrip() for name, row in table.items()}
    table |= {name: path for name, path in (("Table", out), ("Picture", plot)) if path}
    report(table, {"samples": len(samples), "accuracy": conditions[0].accuracy, "conditions": rows}, as_json=as_json)


def analyse(
    model: Saved,
    data: Data,
    split: Split = None,
    labels: Labels = None,
    time_unit: TimeUnit = None,
    sensor: Sensor = None,
    seed: Seed = 0,
    device: Device = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Look inside a model: the online rules' gradients for lif, DGN's variance, or PIT's entropy and oscillation."""
    check_files([plot], model, data, labels)
    trained = _load(model, device)
    neuron = trained.network.architecture.neuron
    if neuron == "relu":
        raise InputError(f"{model}: has no spiking neurons to analyse")
    if neuron in ("lif", "cuba"):
        _check_rules(model, trained.network.architecture)
    samples = _labelled(trained, data, split, reading(labels, time_unit, sensor))
    analysis = _gates if neuron in ("dgn", "sdgn") else _counts if neuron in ("pit", "integer") else _rules
    table, record, draw = analysis(trained, samples, seed)
    if plot:
        save_figure(draw(), plot)
        table["Picture"] = plot
    report(table, {"neuron": neuron, **record}, as_json=as_json)


def _load(name: str, device: str) -> "Model":
    from ..model import load_model

    model = load_model(name)
    for part in (model.network, model.learner):
        if part is not None:
            part.to(choose_device(device))
    return model


def _labelled(model: "Model", data: Path, split: str | None, options: dict[str, Any]) -> "Samples":
    from ..evaluation import read_labelled

    samples = read_labelled(model, data, split=split, **options)
    tell(samples)
    return samples


def _check_rules(name: str, architecture: Architecture) -> None:
    kinds = {layer.kind for layer in parse_layers(architecture.layers)}
    for found, what, remedy in [
        (architecture.norm == "batch", "batch normalisation", "with --norm weight, or with an online rule"),
        ("recurrent" in kinds, "recurrent layers", "without them"),
        ("block" in kinds, "residual blocks", "without them"),
    ]:
        if found:
            raise InputError(
                f"{name}: this analysis compares the online rules, which cannot run its {what}; train {remedy}"
            )


def _row(values: Iterable[float | None]) -> str:
    return ", ".join("-" if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}" for value in values)


def _rules(model: "Model", samples: "Samples", seed: int) -> Analysis:
    from .. import opzo

    record = opzo.analyse(model, samples, seed=seed)
    table: dict[str, object] = {"Neurons by layer": _row(record["neurons"])}
    for rule, figures in record["rules"].items():
        table[rule.upper()] = (
            f"variance {_row(figures['variance'])}; cosine with ottt {_row(figures['cosine'])}; "
            f"{record['operations'][rule]:,} feedback operations"
        )
    memory = record["memory"]
    table |= {
        f"Bytes held by {rule}": f"{_row(memory[rule])} at {_row(memory['steps'])} steps" for rule in ("opzo", "bptt")
    }
    return table, record, lambda: opzo.plot_analysis(record)


def _gates(model: "Model", samples: "Samples", seed: int) -> Analysis:
    from ..dgn import analysis

    record = analysis.analyse(model, samples, seed=seed)
    table: dict[str, object] = {
        "Gate ρ, 5%, 50% and 95%": _row(record["gate_quantiles"]),
        "Simulated variance / formula": f"{record['simulated_over_formula']:.3f}, the median of the first layer",
        "Variance / that with C = 0": f"{record['gated_over_ungated']:.3f}",
    }
    return table, record, lambda: analysis.plot_variance(record)


def _counts(model: "Model", samples: "Samples", seed: int) -> Analysis:
    from .. import pit

    record = pit.summarise(model.network, samples, model.settings, seed=seed)
    titles = {
        "neurons": "Neurons by layer",
        "capacity_bits": "Capacity, bits",
        "binary_capacity_bits": "That of binary spikes",
        "entropy_bits": "Measured entropy",
        "quantisation_error": "Quantisation error",
    }
    table: dict[str, object] = {title: _row(layer[key] for layer in record["layers"]) for key, title in titles.items()}
    for name, shares in record.get("oscillation", {}).items():
        table[f"Flipped back, {name.replace('_', ' ')}"] = f"{shares['flipped_back']:.3%} of the counts an update"
    return table, record, lambda: pit.plot_scales(model.network, samples)
