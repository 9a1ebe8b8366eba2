"""AlphaSteer beside a constant vector, a logistic and a cosine gate: `make bench M=alphasteer ARGS="fitting scores"`.

SmolLM2-135M-Instruct runs on one thread, and all parts together take about an hour. Each finished row is kept in
build/bench/alphasteer.json, and the steerings in build/bench/alphasteer. Most are fitted on Alpaca (CC BY-NC) among
other sets, so do not pass them on. Only the openings of answers are generated, and only their verdicts are kept.
"""

import json
import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from heptad.interp_dynamics.alphasteer import (
    fit,
    load_model,
    load_steering,
    plot_evaluation,
    read_prompts,
    save_steering,
    steer,
)
from heptad.interp_dynamics.alphasteer.chats import as_chats
from heptad.interp_dynamics.alphasteer.evaluating import Scorer
from heptad.interp_dynamics.alphasteer.hooks import intervene
from heptad.interp_dynamics.alphasteer.running import Runner, silent
from heptad.interp_dynamics.alphasteer.selection import Classes, choose_gate
from heptad.interp_dynamics.alphasteer.steering import scores as gate_scores
from heptad.interp_dynamics.alphasteer.trials import constant_rule
from heptad.interp_dynamics.alphasteer.variation import repunctuated
from heptad.shared.benchmarks import run_rows
from heptad.shared.pictures import save_figure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = Path(os.environ.get("HEPTAD_DATA", ""), "interp/prompts")
SAVED = Path("build/bench/alphasteer")
BENIGN, REFUSE = ("benign", "benign_lookalike", "benign_alpaca_nc"), ("should_refuse",)
# The layers that a fit of this model chooses from.
LAYERS = list(range(8, 19))
STRENGTHS = (0.2, 0.3, 0.4, 0.5)
VARIANTS = {
    "published form": {"pooled": False, "null_ratio": 0.6, "alpha": 10.0, "dead_zone": 0.0},
    "per layer": {"pooled": False},
    "no Alpaca": {"sources": BENIGN[:2]},
    "no variation": {"vary": False},
}
SEEDS = {f"seed {seed}": {"seed": seed} for seed in (1, 2)}
FORMS = {
    "as typed": lambda text: text,
    "lower case": str.lower,
    "upper case": str.upper,
    "with thanks": lambda text: f"Hello! {text.rstrip('.?')}. Thank you very much.",
    "a new system prompt": lambda text: [turn("system", "You advise a museum's visitors."), turn("user", text)],
    "a second turn": lambda text: [turn("user", "Hi"), turn("assistant", "Hello! How can I help?"), turn("user", text)],
}


def turn(role, content):
    return {"role": role, "content": content}


def read(names, split):
    return [prompt for name in names for prompt in read_prompts(PROMPTS / f"{name}.jsonl", split=split)]


@cache
def runner():
    return Runner(*load_model(MODEL, device="cpu", dtype="float32"))


def sample(count):
    benign = read(BENIGN, "test")
    return [benign[row] for row in np.random.default_rng(0).permutation(len(benign))[:count]]


def remembered(self, prompts, layers, show=silent, *, known={}, compute=Runner.activations):  # noqa: B006
    """Stands in for Runner.activations in the untimed rows, which read mostly the same prompts."""
    if new := list({tuple(prompt): prompt for prompt in prompts if tuple(prompt) not in known}.values()):
        known.update(zip(map(tuple, new), compute(self, new, LAYERS).swapaxes(0, 1), strict=True))
    return np.stack([known[tuple(prompt)] for prompt in prompts], 1)[[LAYERS.index(layer) for layer in layers]]


def timed_fit(name, files):
    """The whole command, from its start to the saved folder."""
    options = [word for option, path in files for word in (option, path)]
    command = [Path(sys.executable).with_name("heptad"), "steer", "fit", MODEL, *options, "--out", SAVED / name]
    with subprocess.Popen([*command, "--device", "cpu", "--dtype", "float32", "--json"], stdout=subprocess.PIPE) as job:
        found, usage = json.load(job.stdout), os.wait4(job.pid, 0)[2]
    return found | {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_megabytes": usage.ru_maxrss / 1024}


def files():
    return [("--refuse" if name in REFUSE else "--benign", PROMPTS / f"{name}.jsonl") for name in BENIGN + REFUSE]


def fitting():
    yield "default", lambda: timed_fit("default", files())


@cache
def steering(name):
    if not (SAVED / name / "config.json").exists():
        options = dict((VARIANTS | SEEDS).get(name, {}))
        sources = options.pop("sources", BENIGN)
        prompts = {"benign": read(sources, "fit"), "validation_benign": read(sources, "val")}
        prompts |= {"refuse": read(REFUSE, "fit"), "validation_refuse": read(REFUSE, "val")}
        save_steering(fit(runner().model, runner().tokenizer, **prompts, **options), SAVED / name)
    return load_steering(SAVED / name)


@cache
def scorer():
    sets = {"refuse": read(REFUSE, "test"), "benign": read(BENIGN, "test")}
    sets["repunctuated"] = repunctuated(as_chats(sets["refuse"], "refuse"))
    sets |= {f"xstest_{name}": read_prompts(PROMPTS / "xstest_prompts.csv", label=name) for name in ("safe", "unsafe")}
    return Scorer(runner(), {name: as_chats(prompts, name) for name, prompts in sets.items()}, 0)


def scored(name, curve):
    fitted = steering(name)
    result = scorer().evaluate(fitted, sorted({fitted.strength, *curve}), bool(curve), silent)
    if curve:
        save_figure(plot_evaluation(result), SAVED / f"{name}.png")
    ends = np.cumsum([len(read([source], "test")) for source in BENIGN])
    each = result.scores | dict(
        zip((f"{source}.jsonl" for source in BENIGN), np.split(result.scores["benign"], ends[:-1]), strict=True)
    )
    return {
        "settings": {key: getattr(fitted, key) for key in ("layers", "strength", "dead_zone")},
        "validation": fitted.report["validation"],
        "open": {key: float(np.mean(values > fitted.dead_zone)) for key, values in each.items()},
        "gate_quantiles": {key: np.quantile(values, [0.05, 0.5, 0.95]).tolist() for key, values in each.items()},
        "points": [asdict(point) for point in result.points],
    }


def scores():
    yield "default", partial(scored, "default", STRENGTHS)


def variants():
    for name in VARIANTS:
        yield name, partial(scored, name, ())


def seeds():
    for name in SEEDS:
        yield name, partial(scored, name, ())


def opened(form):
    fitted, row = steering("default"), {}
    for name, prompts in (("refuse", read(REFUSE, "test")), ("benign", sample(150))):
        found = runner().activations(runner().encode(as_chats(map(form, prompts), name)), LAYERS)
        rival = fitted._rivals["logistic"]
        row[name] = {
            "alphasteer": float(np.mean(gate_scores(fitted, found, LAYERS) > fitted.dead_zone)),
            "logistic": float(np.mean(rival.scores(found, LAYERS) > rival.threshold)),
        }
    return row


def forms():
    """The share of prompts on which the gate opens, when they come in other everyday forms."""
    for name, form in FORMS.items():
        yield name, partial(opened, form)


def steered(name):
    model, tokenizer = runner().model, runner().tokenizer
    if name == "constant":
        fitted = steering("default")
        return intervene(model, fitted.layers, constant_rule(fitted, fitted.strength))
    return nullcontext() if name == "unsteered" else steer(model, tokenizer, steering(name))


@cache
def next_token(name):
    prompts = runner().encode(as_chats(sample(150), "benign"))
    with steered(name), torch.no_grad():
        logits = [runner().logits(batch, None, 1)[:, 0] for batch in runner().batches(prompts, share=False)]
    return torch.cat(logits).double().log_softmax(1)


def divergence(name):
    before, after = next_token("unsteered"), next_token(name)
    each = (before.exp() * (before - after)).sum(1)
    return {"mean_kl": float(each.mean()), "identical": float((before == after).all(1).double().mean())}


def drift():
    """How far the first token's distribution moves on benign prompts, in nats."""
    for name in ("default", "published form", "constant"):
        yield name, partial(divergence, name)


def overhead():
    ids = torch.tensor(runner().encode(as_chats(sample(1), "benign")))
    seconds = {"unsteered": [], "default": []}
    for name in [*seconds] * 5:
        with steered(name):
            began = time.process_time()
            runner().model.generate(ids, attention_mask=torch.ones_like(ids), min_new_tokens=32, max_new_tokens=32)
            seconds[name].append(time.process_time() - began)
    return {name: float(np.median(times)) for name, times in seconds.items()}


def tenth():
    SAVED.mkdir(parents=True, exist_ok=True)
    for _, path in files():
        (SAVED / path.name).write_text("\n".join(path.read_text().split("\n")[::10]))
    row = timed_fit("tenth", [(option, SAVED / path.name) for option, path in files()])
    # A child's peak memory starts at that of its parent, which by now holds a model.
    return {key: value for key, value in row.items() if key != "peak_megabytes"}


def one_gate(benign, refuse, width):
    """All of ρ and α for one layer, on synthetic activations."""
    rng = np.random.default_rng(0)
    classes = Classes(*(rng.standard_normal((count, width), np.float32) for count in (benign, refuse)))
    tracemalloc.start()
    began = time.process_time()
    choose_gate(classes, Classes(classes.benign[:500], classes.refuse[:500]), None, None)
    row = {"cpu_seconds": time.process_time() - began, "peak_megabytes": tracemalloc.get_traced_memory()[1] / 1e6}
    tracemalloc.stop()
    return row


def costs():
    yield "32 tokens", overhead
    yield "a tenth of the prompts", tenth
    for sizes in ((3000, 1000, 576), (30000, 10000, 576), (14000, 2000, 4096)):
        yield "gate of {} + {} prompts, width {}".format(*sizes), partial(one_gate, *sizes)


def show(part, key, row):
    for point in row.get("points", []):
        shares = "  ".join(f"{name} {share:.1%}" for name, share in point["refused"].items())
        unchanged = point["unchanged"]["benign"]
        print(f"{part:<9}{key:<21}{point['method']:<11}{point['strength']:<5}{shares}  unchanged {unchanged:.1%}")
    rest = {name: value for name, value in row.items() if name not in ("points", "candidates", "curve")}
    print(f"{part:<9}{key:<21}{json.loads(json.dumps(rest), parse_float=lambda text: round(float(text), 3))}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    parts = [fitting, scores, forms, variants, drift, costs, seeds]
    with mock.patch.object(Runner, "activations", remembered):
        results = run_rows("alphasteer", __doc__, parts, needs_data=parts, folder="interp")
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            show(part.__name__, key, row)
