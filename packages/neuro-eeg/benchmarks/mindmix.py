"""MindMix beside the backward model and CCA, on the fixed splits of the listening data.

null         unrelated inputs: the whole pipeline, and CALRA under the released rule and under Heptad's
seen         dtu, five folds with neither a trial nor audio on both sides: matching, retrieval, and window length
new          dtu, trained on listeners 1 to 8 and tested on 9 to 12
talkers      two_talkers, leaving one trial out
ablations    of the fusion and of the Transformer, on the folds of `seen`
pretraining  stage 1 on each fold's training EEG, and then `seen` and `new`
"""

import os
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy.linalg import eigh, solve
from scipy.signal import butter, resample_poly, sosfiltfilt
from threadpoolctl import threadpool_limits

from heptad.neuro_eeg.mindmix.backward import fit_backward
from heptad.neuro_eeg.mindmix.design import design_of
from heptad.neuro_eeg.mindmix.fitting import Run, fit
from heptad.neuro_eeg.mindmix.masking import fit_encoder
from heptad.neuro_eeg.mindmix.network.calra import CALRA, info_nce
from heptad.neuro_eeg.mindmix.reading.corpus import read_corpus
from heptad.neuro_eeg.mindmix.reading.pairs import Pair
from heptad.neuro_eeg.mindmix.repeats import heard
from heptad.neuro_eeg.mindmix.stretches import Sound
from heptad.neuro_eeg.mindmix.synthetic import SFREQ, listening, syllables
from heptad.neuro_eeg.mindmix.tallies import count_decisions
from heptad.shared.benchmarks import run_rows

SEEDS, SMALL = range(3), design_of("small")
DTU_WINDOWS, TALKER_WINDOWS = (1, 2, 5), (2, 5, 10, 30, 60)
ABLATIONS = {
    "cosine alone": {"type_map": False, "attention": False, "low_rank": False},
    "concatenation": {"fusion": "concat"},
    "no cross-attention": {"attention": False},
    "no low-rank step": {"low_rank": False},
    "no type map": {"type_map": False},
    "no Transformer": {"transformer": False},
}


def path(name):
    return Path(os.environ["HEPTAD_DATA"], "eeg-audio", name)


@cache
def trials(name, *, usual=False):
    """Return the trials as the commands read them or, if `usual`, as the field prepares them for its linear models."""
    pair = Pair(path("dtu"), path("dtu/envelope.npy")) if name == "dtu" else Pair(path("two_talkers.npz"))
    if not usual:
        return read_corpus([pair], SMALL).stretches

    def prepared(x):
        """64 Hz, 1 to 8 Hz, deviation 1; and for dtu every second sample."""
        x = x if name == "dtu" else resample_poly(x, 1, 2, axis=-1)
        x = sosfiltfilt(butter(3, (1, 8), "bandpass", fs=64, output="sos"), x)
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return np.ascontiguousarray(x[..., :: 2 if name == "dtu" else 1], np.float32)

    def sound(envelope):
        rows = np.tile(prepared(envelope), (4, 1))
        return Sound("", rows, rows, np.zeros(2 * rows.shape[1], bool))

    files = [np.load(file) for file in (sorted(path("dtu").glob("*.npz")) if name == "dtu" else [pair.eeg])]
    signals = [trial for file in files for trial in prepared((file["eeg"] * file["scale"]).swapaxes(1, 2))]
    if name == "dtu":
        sounds = [(sound(np.load(pair.audio)),)] * len(signals)
    else:
        sounds = [tuple(map(sound, both)) for both in zip(files[0]["attended"], files[0]["ignored"], strict=True)]
    return [replace(t, eeg=x, sounds=own) for t, x, own in zip(trials(name), signals, sounds, strict=True)]


def dtu_fold(fold, *, unseen, usual=False):
    """Return the training, validation and test blocks of a fold."""
    every = trials("dtu", usual=usual)

    def blocks(listeners, rows, numbers):
        return [
            every[10 * who + row].crop(320 * n, 320 * n + 320) for who in listeners for row in rows for n in numbers
        ]

    known, checked, tested = range(8 if unseen else 12), (2 * fold + 2) % 10, (2 * fold, 2 * fold + 1)
    rows = [row for row in range(10) if row not in (*tested, checked)]
    training = blocks(known, rows, [n for n in range(5) if n not in (fold, (fold + 1) % 5)])
    test = blocks(range(8, 12), range(10), [fold]) if unseen else blocks(known, tested, [fold])
    return training, blocks(known, [checked], [(fold + 1) % 5]), test


def lagged(signals, lags):
    """Return (time, channels × lags). A positive lag looks ahead."""
    padded = np.pad(signals, ((0, 0), (0, lags - 1) if lags > 0 else (-lags - 1, 0)))
    return np.lib.stride_tricks.sliding_window_view(padded, abs(lags), 1).swapaxes(0, 1).reshape(signals.shape[1], -1)


class Cca:
    """Canonical correlation for each listener, with lags and a ridge penalty on both sides."""

    def __init__(self, training, lags, components, penalty):
        self.lags, self.maps = lags, {}
        for listener in {stretch.listener for stretch in training}:
            own = [stretch for stretch in training if stretch.listener == listener]
            x = np.concatenate([lagged(stretch.eeg, lags) for stretch in own])
            y = np.concatenate([lagged(stretch.sounds[0].envelope[:1], -lags) for stretch in own])
            xx, yy, xy = (np.float64(a.T @ b) for a, b in ((x, x), (y, y), (x, y)))
            xx, yy = (m + size * m.diagonal().mean() * np.eye(len(m)) for m, size in ((xx, penalty), (yy, 1)))
            regressed = solve(xx, xy, assume_a="pos")
            directions = eigh(xy.T @ regressed, yy)[1][:, -components:]
            self.maps[listener] = regressed @ directions, directions

    def scores(self, stretch, sounds, pairs, size):
        left, right = self.maps[stretch.listener]
        x, ys = lagged(stretch.eeg, self.lags) @ left, [lagged(s.envelope[:1], -self.lags) @ right for s in sounds]
        a, b = (
            np.array(cut) for cut in zip(*((x[i : i + size], ys[n][j : j + size]) for i, n, j in pairs), strict=True)
        )
        a, b = ((cut - cut.mean(1, keepdims=True)) / cut.std(1, keepdims=True) for cut in (a, b))
        return (a * b).mean((1, 2))


def table(tallies):
    """Return per cent by method and task, and the standard error over listeners."""
    found = {}
    for (task, seconds), tally in tallies.items():
        for method in tally.counts.keys() - {"chance"}:
            own = 100 * np.array(list(tally.by_listener(method).values()))
            error = float(own.std(ddof=1) / len(own) ** 0.5) if len(own) > 1 else None
            found.setdefault(method, {})[f"{task} {seconds} s"] = {"mean": float(own.mean()), "error": error}
    return found


@cache
def commands_backward(fold, unseen):
    training, validation, _ = dtu_fold(fold, unseen=unseen)
    return fit_backward(training, validation, training[0].channels, SMALL.rate)


def dtu_peers(*, unseen):
    tallies = {}
    for fold in range(5):
        training, validation, test = dtu_fold(fold, unseen=unseen, usual=True)
        penalties = (1,) if unseen else (0.1, 1, 10)
        usual = fit_backward(training, validation, test[0].channels, 32, targets=["envelope"], penalties=penalties)
        peers = {"backward, 1-8 Hz envelope": usual} | ({} if unseen else {"CCA": Cca(training, 14, 2, 1)})
        count_decisions(tallies, peers, test, DTU_WINDOWS, 32)
        peers = {"backward, as the commands fit it": commands_backward(fold, unseen)}
        count_decisions(tallies, peers, dtu_fold(fold, unseen=unseen)[2], DTU_WINDOWS, 32)
    return {"scores": table(tallies)}


def dtu(seed, changes=None, *, unseen=False, pretrained=False, control=False):
    tallies, design, seconds, stage_one = {}, SMALL.changed(changes or {}), 0.0, []
    for fold in range(5):
        training, validation, test = dtu_fold(fold, unseen=unseen)
        backward, start, began = commands_backward(fold, unseen), None, time.process_time()
        if pretrained:
            start, outcome = fit_encoder(training, validation, design, Run(updates=300, seed=seed, device="cpu"))
            stage_one.append(outcome.best)
        model, _ = fit(training, validation, design, Run(seed=seed, device="cpu"), start=start, backward=backward)
        seconds += time.process_time() - began
        assert not np.any(heard(model.heard, [stretch.sounds[0].rises for stretch in test], design.rate))
        count_decisions(tallies, {"MindMix": model}, test, DTU_WINDOWS, 32, controlled="MindMix" if control else None)
    return {"scores": table(tallies), "cpu seconds": seconds, "stage 1": stage_one}


def seen():
    yield "peers", partial(dtu_peers, unseen=False)
    for seed in SEEDS:
        yield f"whole, seed {seed}", partial(dtu, seed, control=not seed)


def new():
    yield "peers", partial(dtu_peers, unseen=True)
    for seed in SEEDS:
        yield f"whole, seed {seed}", partial(dtu, seed, unseen=True, control=not seed)


def ablations():
    for name, changes in ABLATIONS.items():
        for seed in SEEDS if name == "cosine alone" else [0]:
            yield f"{name}, seed {seed}", partial(dtu, seed, changes)


def pretraining():
    yield "seen listeners, seed 0", partial(dtu, 0, pretrained=True)
    yield "new listeners, seed 0", partial(dtu, 0, pretrained=True, unseen=True)


def talker_peers():
    tallies = {}
    for fold in range(5):
        for usual in (True, False):
            every = trials("two_talkers", usual=usual)
            others = [trial for number, trial in enumerate(every) if number != fold]
            check = every[(fold + 1) % 5]
            training, rate = [trial for trial in others if trial is not check], 64 if usual else 32
            linear = partial(fit_backward, channels=check.channels, rate=rate, reach=0.25 if usual else 0.4)
            chosen = linear(training, [check], **({"targets": ["envelope"]} if usual else {}))
            name = "backward, 1-8 Hz envelope" if usual else "backward, as the commands fit it"
            peers = {name: linear(others, [], targets=[chosen.target], penalties=[chosen.penalty])}
            if usual:
                whole = np.zeros((1, 3), int)
                fits = {size: Cca(training, 17, 1, size) for size in (0.1, 1, 10)}
                best = max(fits, key=lambda size: fits[size].scores(check, check.sounds, whole, len(check))[0])
                peers["CCA"] = Cca(others, 17, 1, best)
            count_decisions(tallies, peers, [every[fold]], TALKER_WINDOWS, rate)
    return {"scores": table({key: tally for key, tally in tallies.items() if key[0] == "attention"})}


def two_talkers(seed):
    """No setting is chosen here, so each fold trains on all four other trials."""
    tallies, every, seconds = {}, trials("two_talkers"), 0.0
    for test in every:
        began = time.process_time()
        model, _ = fit([trial for trial in every if trial is not test], [], SMALL, Run(seed=seed, device="cpu"))
        seconds += time.process_time() - began
        count_decisions(
            tallies, {"MindMix": model}, [test], TALKER_WINDOWS, 32, controlled="MindMix", tasks=["attention"]
        )
    return {"scores": table(tallies), "cpu seconds": seconds}


def talkers():
    yield "peers", talker_peers
    for seed in SEEDS:
        yield f"whole, seed {seed}", partial(two_talkers, seed)


def unrelated(seed):
    """Train on eight minutes of EEG that follows a third talker, and choose between two others for an hour."""
    import mne

    generator, pairs = np.random.default_rng(seed), []
    for _ in range(68):
        followed, first, second = (syllables(60, generator) for _ in range(3))
        info = mne.create_info(16, SFREQ, "eeg")
        raw = mne.io.RawArray(1e-6 * listening(followed, 1.0, generator), info, verbose="error")
        pairs.append(Pair(raw, (first, SFREQ), [(second, SFREQ)]))
    every, tallies = read_corpus(pairs, SMALL).stretches, {}
    model, _ = fit(every[:8], [], SMALL, Run(updates=200, seed=seed, device="cpu"))
    count_decisions(tallies, {"MindMix": model}, every[8:], [2], 32, tasks=["attention"])
    return {"scores": table(tallies)}


def random_vectors(leaking):
    """Train CALRA at its published size on 16 random numbers a side, each mapped to 256."""
    torch.manual_seed(0)
    module, maps = CALRA(), torch.randn(2, 16, 256) / 4
    optimizer = torch.optim.AdamW(module.parameters(), 1e-3, (0.9, 0.95))

    def draw(count):
        return (torch.randn(2, count, 16) @ maps)[:, :, None]

    def cosines(e, a):
        return torch.cosine_similarity(e[..., 0, :], a[..., 0, :], dim=-1) / 0.07

    for _ in range(200):
        e, a = draw(32)
        if leaking:
            e, a = module.fuse(e, a)
        optimizer.zero_grad()
        info_nce(cosines(e[:, None], a[None]) if leaking else module(e[:, None], a[None])).backward()
        optimizer.step()
    with torch.no_grad():
        (e, true), other = draw(4000), draw(4000)[1]
        fused_e, fused_true = module.eval().fuse(e, true)
        wins = {
            "scored by the released rule": cosines(fused_e, fused_true) > cosines(fused_e, module.fuse(e, other)[1]),
            "each candidate fused separately": module(e, true) > module(e, other),
        }
    return {"scores": {name: {"two talkers": {"mean": 100 * won.float().mean().item()}} for name, won in wins.items()}}


def null():
    for seed in SEEDS:
        yield f"whole pipeline, seed {seed}", partial(unrelated, seed)
    yield "trained by the released rule", partial(random_vectors, True)
    yield "trained on all pairs", partial(random_vectors, False)


def show(results):
    """Print each row. Several seeds give their mean and range, and otherwise ± is the standard error over listeners."""
    for part, rows in results.items():
        merged = {}
        for key, row in rows.items() if part != "machine" else ():
            for method, scores in sorted(row["scores"].items()):
                merged.setdefault(f"{key.partition(', seed')[0]}: {method}", []).append(
                    (scores, row.get("cpu seconds"))
                )
        for name, runs in merged.items():
            cells = []
            for task, first in runs[0][0].items():
                means = [scores[task]["mean"] for scores, _ in runs]
                spread = f" ± {first['error']:.1f}" if first.get("error") else ""
                cells.append(
                    f"{task} {np.mean(means):.1f}" + (f" ({min(means):.1f}-{max(means):.1f})" if runs[1:] else spread)
                )
            cost = f"  [{np.mean([seconds for _, seconds in runs]):.0f} CPU s]" if runs[0][1] else ""
            print(f"{part:<12}{name:<64}{' | '.join(cells)}{cost}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    real = [seen, talkers, new, ablations, pretraining]
    show(run_rows("mindmix", __doc__, [*real, null], needs_data=real, folder="eeg-audio"))
