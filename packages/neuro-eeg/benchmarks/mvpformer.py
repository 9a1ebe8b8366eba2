"""MVPFormer beside braindecode, line length, plain attention and ridge: `make bench M=mvpformer ARGS="speed dog"`.

Everything runs on one thread, in about half an hour. The detector's settings were chosen on the validation folds of
Dog 1, each of which is another round's test fold. The forecaster's were chosen on ETTh1's rows before its test part.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from eeg_reading import write_edf
from sklearn.metrics import cohen_kappa_score, f1_score, roc_auc_score
from threadpoolctl import threadpool_limits

from heptad.neuro_eeg.mvpformer import classify, detect, evaluate, import_model, pretrain, train
from heptad.neuro_eeg.mvpformer.design import TERMS
from heptad.neuro_eeg.mvpformer.forecasting import forecaster, workflow
from heptad.neuro_eeg.mvpformer.forecasting.problem import Problem, fit_ridge
from heptad.neuro_eeg.mvpformer.forecasting.series import read_series
from heptad.neuro_eeg.mvpformer.scoring import segments
from heptad.neuro_eeg.trials import Trials
from heptad.shared.benchmarks import run_rows

UPDATES, PRETRAINING, HORIZONS = 400, 1000, (96, 192, 336, 720)
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"


def ieeg(name):
    return Path(os.environ["HEPTAD_DATA"], "ieeg", name)


def timed(run):
    began = time.process_time()
    return run(), time.process_time() - began


def peak_megabytes(code):
    result = subprocess.run([sys.executable, "-c", f"{code}\n{PEAK}"], capture_output=True, text=True, check=True)
    return int(result.stdout.split()[-1]) / 1024


def both_models(count, channels):
    from braindecode.models import MVPFormer

    torch.manual_seed(0)
    sizes = {"segment_len": 100, "d_model": 128, "n_layers": 2, "n_heads": 4, "n_head_kv": 2, "d_inner": 256}
    theirs = MVPFormer(n_outputs=2, n_chans=channels, n_times=100 * count, sfreq=400, **sizes).eval()
    return theirs, import_model(theirs).network


def speed():
    def agreement():
        (theirs, ours), x = both_models(25, 16), 50 * torch.randn(2, 16, 2500)
        found, expected = ours(segments(x.numpy(), 100))[:, -1], theirs(x)
        (found.square().sum() + expected.square().sum()).backward()
        for weights in theirs.parameters():
            weights.data = weights.grad
        pairs = zip(ours.parameters(), import_model(theirs).network.parameters(), strict=True)
        gradients = max(float((own.grad - other.data).abs().max()) for own, other in pairs)
        return {"outputs": float((found - expected).detach().abs().max()), "gradients": gradients}

    def layer(count, channels, backward, repeats):
        """The layers take turns, and each gets its median."""
        (theirs, ours), x = both_models(count, channels), torch.randn(1, count, channels, 128, requires_grad=backward)
        tables = theirs.positional_embedding.weight[None, :count], theirs.channel_embedding.weight[None, :channels]
        calls = (
            partial(theirs.blocks[0].attn, x, *tables),
            partial(ours.decoder.blocks[0].attention, x, ours.decoder.tables),
        )
        with torch.set_grad_enabled(backward):
            runs = [(lambda call=call: call().sum().backward()) if backward else call for call in calls]
            peer, own = np.median([[timed(run)[1] for run in runs] for _ in range(repeats + 1)][1:], axis=0)
        return {"braindecode, ms": 1000 * peer, "Heptad, ms": 1000 * own, "ratio": peer / own}

    def large():
        start = "import torch\nfrom heptad.neuro_eeg.mvpformer import ParallelAttention as A\n"
        start += "layer, x = A(128, 4, 2, indexing='published'), torch.randn(1, 100, 128, 128)\n"
        runs = {"imports": "", "forward": "with torch.no_grad(): layer(x)", "backward": "layer(x).sum().backward()"}
        return {f"{name}, MB": peak_megabytes(start + code) for name, code in runs.items()}

    yield "largest differences", agreement
    for count, channels, backward in ((25, 16, False), (25, 64, False), (100, 50, False), (25, 64, True)):
        name = f"{count} x {channels}" + ", with backward" * backward
        yield name, partial(layer, count, channels, backward, 3 if count == 100 else 15)
    yield "100 x 128", large


def clips(chosen=slice(None), **known):
    file = np.load(ieeg("dog1/labelled.npz"))
    return Trials.of(file["x"][chosen], file["sfreq"], list("ABCDEFGHIJKLMNOP"), labels=file["y"][chosen], **known)


@cache
def pretrained():
    x = np.load(ieeg("dog1/unlabelled.npz"))["x"]
    trials = Trials.of(x, 399.61, list("ABCDEFGHIJKLMNOP"), split=np.arange(len(x)) >= 400)
    return timed(partial(pretrain, trials, updates=PRETRAINING, device="cpu"))


def pooled(scores):
    file = np.load(ieeg("dog1/labelled.npz"))
    y, early = file["y"], file["latency"] < 5
    found = {"AUC": roc_auc_score(y, scores), "early AUC": roc_auc_score(y[early], scores[early])}
    return found | {"F1": f1_score(y, scores > 0.5), "kappa": cohen_kappa_score(y, scores > 0.5)}


def folds(start=False, four=False, **options):
    """Test on fold k and validate on the next, or with `four` on the last fifth of all the others.

    What is usual comes from the whole file, or from the test fold alone.
    """
    fold = np.load(ieeg("dog1/labelled.npz"))["fold"]
    (scores, alone), seconds, start = np.zeros((2, len(fold))), 0, pretrained()[0] if start else None
    for k in range(5):
        data = clips(fold != k, split=-1 if four else fold[fold != k] == (k + 1) % 5)
        model, cost = timed(partial(train, data, updates=UPDATES, start=start, device="cpu", **options))
        scores[fold == k] = classify(model, clips()).probabilities[fold == k, 1]
        alone[fold == k], seconds = classify(model, clips(fold == k)).probabilities[:, 1], seconds + cost
    cost = {"minutes": seconds / 60, "weights": sum(p.numel() for p in model.network.parameters())}
    return pooled(scores) | {f"{key}, fold alone": pooled(alone)[key] for key in ("AUC", "F1")} | cost


def dog():
    yield "line length", lambda: pooled(evaluate("line-length", clips())._outputs["line-length"][1])
    yield "from scratch", folds
    yield "plain attention", partial(folds, attention="plain")
    yield "pre-training", lambda: pretrained()[0].training["validation"] | {"minutes": pretrained()[1] / 60}
    yield "pre-trained", partial(folds, start=True)
    yield "pre-trained, LoRA", partial(folds, start=True, lora=True)
    yield "no amplitude input", partial(folds, amplitude="none")


def bonn(sets):
    with zipfile.ZipFile(ieeg("bonn.zip")) as archive:
        names = sorted(name for name in archive.namelist() if name[0] in sets and name.lower().endswith(".txt"))
        x = np.array([np.loadtxt(io.BytesIO(archive.read(name))) for name in names])
    split = np.searchsorted([60, 80], [int(name[-7:-4]) for name in names])
    return Trials.of(x[:, None], 173.61, ["1"], labels=[name[0] for name in names], split=split)


def untouched(**options):
    """Train on Dog 1, and score windows of 1 s. Bonn's files are read together, as one subject's."""
    model = train(clips(), updates=UPDATES, device="cpu", **options) if options else "line-length"
    files = bonn("DE")
    ends = np.round(173.61 * np.arange(23)).astype(int)
    windows = np.concatenate([files.signals[..., start : start + 174] for start in ends])
    seconds = Trials.of(windows, 173.61, ["1"], labels=np.tile(files.labels == "E", 23).astype(int))
    scalp, deep = (evaluate(model, data).scores for data in (ieeg("temporal_lobe_seizure.edf"), seconds))
    onset = np.load(ieeg("pt01_onset.npz"))
    _, scores = detect(model, ieeg("pt01_onset.npz"), smooth=0).channel_scores(1, 3)
    zone = np.isin(onset["channels"], onset["soz"]) if onset["soz"].dtype.kind == "U" else onset["soz"]
    return {
        "EDF AUC": scalp["windows"]["auc"],
        "EDF event sensitivity": scalp["event"]["sensitivity"],
        "EDF sample F1": scalp["sample"]["f1"],
        "EDF false alarms": scalp["false_alarms"],
        "Bonn AUC": deep["windows"]["auc"],
        "pt01 onset zone AUC": roc_auc_score(zone, [each.mean() for each in scores.values()]),
    }


def transfer():
    yield "line length", untouched
    for seed in range(3):
        for attention in ("parallel", "plain"):
            yield f"{attention}, seed {seed}", partial(untouched, attention=attention, seed=seed)


def remedies():
    """What was tried once the rows of `dog` and `transfer` were known."""
    yield "four folds", partial(folds, four=True)
    yield "a head for the montage", partial(folds, pooling="concat")
    for seed in range(3):
        yield f"at 100 Hz, seed {seed}", partial(untouched, rate=100, seed=seed)
    yield "at 100 Hz, smaller", partial(untouched, rate=100, width=16, layers=1)
    yield "at 100 Hz, not varied", partial(untouched, rate=100, vary=False)
    yield "pre-trained, LoRA", lambda: untouched(start=pretrained()[0], lora=True)


def classes():
    def five():
        files = bonn("ABCDE")
        model, seconds = timed(partial(train, files, updates=1500, device="cpu"))
        return evaluate(model, files).scores["windows"] | {
            "validation": model.training["validation"]["accuracy"],
            "minutes": seconds / 60,
        }

    yield "Bonn, five classes", five


def memory():
    def scan(minutes):
        with tempfile.TemporaryDirectory() as scratch:
            edf, model = Path(scratch, "long.edf"), Path(scratch, "model")
            write_edf(edf, minutes)
            train(clips(), updates=100, out=model, device="cpu")
            arguments = json.dumps(["mvp", "detect", str(model), str(edf), "--out", f"{scratch}/events.tsv"])
            began = sum(os.times()[2:4])
            peak = peak_megabytes(f"from heptad.shared.cli import main\nassert not main({arguments})")
        return {"peak, MB": peak, "CPU s": sum(os.times()[2:4]) - began}

    for minutes in (20, 200):
        yield f"{minutes} minutes of 32 channels", partial(scan, minutes)


def forecasts():
    def horizons(**changes):
        values, found = read_series(ieeg("forecasting/ETTh1.csv")).values[:14_400], {}
        for horizon in HORIZONS:
            problem = Problem.of(values, 8640, workflow.LOOKBACK, horizon)
            held_out, test = problem.starts(8640, 11_520), problem.starts(11_520, 14_400)
            if changes:
                options = {
                    "minutes": None,
                    "updates": workflow.UPDATES,
                    "seed": changes.get("seed", 0),
                    "device": "cpu",
                }
                design = replace(forecaster.DESIGN, **{key: changes[key] for key in changes.keys() - {"seed"}})
                (network, _), seconds = timed(partial(forecaster.fit, problem, held_out, design, **options))
            predict = network.predict if changes else fit_ridge(problem, held_out)
            found[str(horizon)] = problem.errors(predict, test)[0]
        return found | {"mean": np.mean(list(found.values()))} | ({"seconds at 720": seconds} if changes else {})

    yield "ridge", horizons
    for seed in range(3):
        yield f"MVPFormer, seed {seed}", partial(horizons, seed=seed)
    for term in TERMS:
        yield f"without {term}", partial(horizons, terms=tuple(other for other in TERMS if other != term))
    yield "plain attention", partial(horizons, attention="plain")


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    parts = [speed, dog, transfer, remedies, classes, memory, forecasts]
    results = run_rows("mvpformer", __doc__, parts, needs_data=parts[1:], folder="ieeg")
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            print(f"{part.__name__:<10} {key:<28} {', '.join(f'{name} {value:.4g}' for name, value in row.items())}")
