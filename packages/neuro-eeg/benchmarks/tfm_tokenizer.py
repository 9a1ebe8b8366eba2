"""TFM-Tokenizer beside k-means, band power, BIOT and EEGNet: `make bench M=tfm_tokenizer`, 20 minutes on one core.

The tokenizer is the shipped one unless a row trains its own. Times are CPU seconds on one thread. Finished rows are
kept in build/bench/tfm_tokenizer.json. ARGS="speed sleep" runs only those parts.
"""

import time
import warnings
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from real_sets import corpus, load, path, run_parts
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, log_loss, roc_auc_score
from sklearn.preprocessing import StandardScaler
from tfm_peers import KMeansTokens, Literal, band_power

from heptad.neuro_eeg.classical import ClassicalDecoder
from heptad.neuro_eeg.decoder import Run
from heptad.neuro_eeg.networks.decoder import NeuralDecoder
from heptad.neuro_eeg.signals import resample
from heptad.neuro_eeg.tfm_tokenizer import Tokenizer, load_tokenizer
from heptad.neuro_eeg.tfm_tokenizer.pretraining import pretrain_on_tokens, train_tokenizer
from heptad.neuro_eeg.tfm_tokenizer.statistics import class_information, count_tokens, retrieval, usage
from heptad.neuro_eeg.trials import TEST, TRAIN, VALIDATION

WAKING = ("ssvep_exo", "eegmat", "muse_p300")
PENALTIES = 10.0 ** np.arange(-4, 0.1, 0.5)
RATES = (1e-3, 3e-3)
# The epochs of the TFM encoder, whose time every other network is given.
EPOCHS = {"eegmat": 10, "bci_iv_2b": 8}
ABLATIONS = {
    "whole": {},
    "frequency path alone": {"paths": "frequency"},
    "time path alone": {"paths": "time"},
    "random masking": {"masking": "random"},
    "the paper's loss": {"spectrum": "magnitude", "smoothing": 0, "whole_view": False, "time_gain": 1},
    "eegmat alone": {},
}


def speed():
    def run(channels):
        torch.manual_seed(0)
        paper = Tokenizer.build("paper")
        signals = np.random.default_rng(0).standard_normal((channels, 2000)).astype(np.float32)
        sides = {"paper": paper, "literal": Literal(paper), "shipped": load_tokenizer()}
        tokens = {name: side.tokenize(signals, 200) for name, side in sides.items()}
        seconds = {name: [] for name in sides}
        for _ in range(11):
            for name, side in sides.items():
                began = time.process_time()
                side.tokenize(signals, 200)
                seconds[name].append(time.process_time() - began)
        rates = {name: 10 * channels / float(np.median(each)) for name, each in seconds.items()}
        return rates | {"equal tokens": float(np.mean(tokens["paper"] == tokens["literal"]))}

    for channels in (16, 64):
        yield f"{channels} channels of 10 s", partial(run, channels)


@cache
def night():
    """Return the epochs of 20 s at 200 Hz, their stages and their subjects, without REM and mixed epochs."""
    with np.load(path("dreams_sleep.npz")) as file:
        whole = [resample(file[f"signal_{n + 1}"] * float(file["scale"]), file["sfreq"][n], 200) for n in range(8)]
        stages, rem = file["stage"].ravel(), file["classes"].tolist().index("REM")
    kept = (stages >= 0) & (stages != rem)
    return np.reshape(whole, (720, 1, 4000)).astype(np.float32)[kept], stages[kept], np.arange(8).repeat(90)[kept]


def folds():
    subjects = night()[2]
    for n in range(8):
        test, validation = subjects == n, subjects == (n + 1) % 8
        yield ~test & ~validation, validation, test


def features(vocabulary, signals):
    tokens, codebook = vocabulary.tokenize(signals, 200), np.asarray(vocabulary.codebook)
    counts = count_tokens(tokens, len(codebook)).toarray()
    return {"counts": np.sqrt(counts), "code vectors": codebook[tokens].mean(2).reshape(len(tokens), -1)}


def probe(X, y, training, validation, test, penalties=PENALTIES):
    """Fit a logistic regression with the C of the least validation loss. Return that loss and the test outputs."""
    X, fits = StandardScaler().fit(X[training]).transform(X), []
    model = LogisticRegression(max_iter=200, warm_start=True)
    for C in penalties:
        with warnings.catch_warnings(action="ignore"):
            model.set_params(C=C).fit(X[training], y[training])
        loss = log_loss(y[validation], model.predict_proba(X[validation]), labels=model.classes_)
        fits.append((loss, model.predict_proba(X[test])))
    return min(fits, key=lambda fit: fit[0])


def cross_validated(X, y, training, validation, test):
    """As `probe`, with the C of the best kappa over three folds of the seven subjects that are not tested."""
    inner, fits = np.where(test, -1, night()[2] % 3), []
    for C in PENALTIES[2::2]:
        parts = [((inner != k) & ~test, inner == k, inner == k) for k in range(3)]
        predicted = np.concatenate([probe(X, y, *each, [C])[1].argmax(1) for each in parts])
        fits.append((-cohen_kappa_score(np.concatenate([y[each[2]] for each in parts]), predicted), C))
    loss, C = min(fits)
    return loss, probe(X, y, training, validation, test, [C])[1]


def staged(described, tune):
    """Leave each subject out. `described` maps a fold's training epochs to kinds of features of all epochs."""
    classes, stages = np.unique(night()[1], return_inverse=True)
    predicted = {}
    for parts in folds():
        kinds = described(parts[0])
        fits = {name: tune(X, stages, *parts) for name, X in kinds.items()}
        fits["chosen"] = min(fits.values(), key=lambda fit: fit[0])
        fits["untuned"] = probe(next(iter(kinds.values())), stages, *parts, [0.01 if "counts" in kinds else 1.0])
        for name, (_, probabilities) in fits.items():
            predicted.setdefault(name, np.zeros_like(stages))[parts[2]] = probabilities.argmax(1)
    kappas = {name: cohen_kappa_score(stages, each) for name, each in predicted.items()}
    return kappas | {"predicted": classes[predicted["chosen"]].tolist()}


def frozen(vocabulary, tune=probe):
    kinds = features(vocabulary, night()[0])
    return staged(lambda training: kinds, tune)


def sleep(tune=probe):
    def on_sleep(seed):
        return staged(lambda training: features(KMeansTokens([night()[0][training]], seed), night()[0]), tune)

    def on_waking(seed):
        return frozen(KMeansTokens([trials.signals for trials in corpus(*WAKING).at_rate(200).training], seed), tune)

    yield "tfm/0", lambda: frozen(load_tokenizer(), tune)
    yield "band power/0", lambda: staged(lambda training: {"band power": band_power(night()[0][:, 0])}, tune)
    for seed in range(3):
        yield f"k-means on sleep/{seed}", partial(on_sleep, seed)
        yield f"k-means on waking/{seed}", partial(on_waking, seed)


def remedies():
    """Yield what was tried after the part "sleep" had been seen. None of it shaped the shipped tokenizer."""

    def whole_epochs():
        tokenizer = load_tokenizer()
        tokenizer.design = replace(tokenizer.design, seconds=20)
        return frozen(tokenizer, cross_validated)

    def slower_spectra():
        waking, trials = corpus(*WAKING), load("eegmat").part(TRAIN)
        spectra, hertz = np.fft.rfft(trials.signals), np.fft.rfftfreq(512, 1 / 128).clip(1)
        tilted = [replace(trials, signals=np.fft.irfft(spectra / hertz**p).astype(np.float32)) for p in (0.5, 1)]
        wider = replace(waking, training=[*waking.training, *tilted])
        return frozen(train_tokenizer(wider, updates=400)[0], cross_validated)

    def encoder():
        (signals, stages, _), decoder = night(), NeuralDecoder("tfm", sfreq=200, epochs=6, balance=False)
        predicted = np.zeros_like(stages)
        for training, validation, test in folds():
            decoder.fit(signals[training], stages[training], validation=(signals[validation], stages[validation]))
            predicted[test] = decoder.predict(signals[test])
        return {"chosen": cohen_kappa_score(stages, predicted), "predicted": predicted.tolist()}

    yield from sleep(cross_validated)
    yield "tfm, windows of 20 s/0", whole_epochs
    yield "tfm, waking EEG tilted to slow waves/0", slower_spectra
    yield "tfm encoder/0", encoder


def tokens():
    def run(name):
        if name == "dreams_sleep":
            signals, labels, subjects = night()
        else:
            trials = load(name).part(TEST).at_rate(200)
            signals, labels, subjects = trials.signals, trials.labels, trials.subjects
        found, generator = load_tokenizer().tokenize(signals, 200), np.random.default_rng(0)
        classes, groups = (np.unique(each, return_inverse=True)[1] for each in (labels, subjects))
        orders = np.array([np.arange(len(found)), *(generator.permutation(len(found)) for _ in range(199))])
        bits = class_information(found, classes, 256, orders)
        precision, chance = retrieval(found, classes, groups, 256, 10, generator)
        row = dict(zip(("codes in use", "perplexity"), usage(found, 256), strict=True))
        row |= {"bits": bits[0], "shuffled": bits[1:].mean(), "p": np.mean(bits >= bits[0])}
        return row | {"retrieval": precision[-1], "chance": chance}

    for name in (*WAKING, "bci_iv_2b", "dreams_sleep"):
        yield name, partial(run, name)


@cache
def start_of(label):
    """Return the pre-trained backbone that a row starts from, and the seconds that it took."""
    if "pre-trained" not in label:
        return None, 0.0
    model, began = label.split(",")[0], time.process_time()
    backbone, _ = pretrain_on_tokens(corpus(*WAKING), model=model, updates={"tfm": 500, "labram": 250}[model])
    return backbone, time.process_time() - began


def fitted(name, label, run=None, **options):
    decoder = NeuralDecoder(label.split(",")[0], pretrained=start_of(label)[0], **options)
    parts, began = (load(name).part(TRAIN), load(name).part(VALIDATION)), time.process_time()
    return decoder.fit(parts[0], validation=parts[1], run=run), time.process_time() - began


@cache
def epochs_of(name):
    """Return each network's epochs in the TFM encoder's time, from trial runs that take turns."""

    def cost(model):
        NeuralDecoder(model, pretrained=None, updates=1).fit(load(name).part(TRAIN).take(slice(None, None, 49)))
        marks = []
        decoder, seconds = fitted(
            name, model, Run(on_progress=lambda *_: marks.append(time.process_time())), epochs=1, batch_size=32
        )
        each = time.process_time() - marks[0]
        each *= 1 + 1 / decoder.training_["updates"]
        return seconds - each, each

    costs = {model: cost(model) for model in dict.fromkeys(label.split(",")[0] for label in NETWORKS[name])}
    budget = costs["tfm"][0] + EPOCHS[name] * costs["tfm"][1]
    return {model: max(1, round((budget - fixed) / each)) for model, (fixed, each) in costs.items()}


def tested(decoder, name):
    trials = load(name).part(TEST)
    chances, truth = decoder.predict_proba(trials)[:, 1], trials.labels == decoder.classes_[1]
    right = (chances > 0.5) == truth
    subjects = [right[trials.subjects == subject].mean() for subject in np.unique(trials.subjects)]
    scores = {"accuracy": right.mean(), "kappa": cohen_kappa_score(truth, chances > 0.5)}
    return scores | {"AUC": roc_auc_score(truth, chances), "subjects": subjects}


# data set: {label: seeds}
NETWORKS = {
    "eegmat": {"tfm": 5, "biot": 5, "eegnet": 2, "tfm-biot": 2, "tfm, pre-trained": 2},
    "bci_iv_2b": {"tfm": 1, "biot": 1},
}
NETWORKS["eegmat"] |= {"labram": 1, "labram, pre-trained": 1}


def decoders(name):
    def network(label, seeds):
        fit = partial(fitted, name, label, epochs=epochs_of(name)[label.split(",")[0]], batch_size=32)
        runs = [max((fit(learning_rate=rate) for rate in RATES), key=lambda run: run[0].training_["best"]["score"])]
        runs += [fit(learning_rate=runs[0][0].learning_rate, seed=seed) for seed in range(1, seeds)]
        return [
            tested(decoder, name)
            | {"validation": decoder.training_["best"]["accuracy"], "seconds": seconds, "epochs": decoder.epochs}
            | {"rate": decoder.learning_rate, "pre-training seconds": start_of(label)[1]}
            for decoder, seconds in runs
        ]

    yield "band power", lambda: [tested(ClassicalDecoder("band-power").fit(load(name).part(TRAIN)), name)]
    for label, seeds in NETWORKS[name].items():
        yield label, partial(network, label, seeds)


def eegmat():
    return decoders("eegmat")


def imagery():
    return decoders("bci_iv_2b")


def ablations():
    def probed(vocabulary):
        row = {}
        for name in ("eegmat", "ssvep_exo"):
            trials = load(name).at_rate(200)
            labels, X = np.unique(trials.labels, return_inverse=True)[1], features(vocabulary, trials.signals)
            parts = [trials.split == part for part in (TRAIN, VALIDATION, TEST)]
            row[name] = np.mean(probe(X["code vectors"], labels, *parts)[1].argmax(1) == labels[parts[2]])
        return row

    def run(label):
        sets = corpus("eegmat") if label == "eegmat alone" else corpus(*WAKING)
        tokenizer, outcome = train_tokenizer(sets, sizes=ABLATIONS[label], updates=250)
        return probed(tokenizer) | {"sleep kappa": frozen(tokenizer)["chosen"], "error": outcome.best["relative_error"]}

    for label in ABLATIONS:
        yield label, partial(run, label)
    yield "shipped", lambda: probed(load_tokenizer())
    yield "k-means", lambda: probed(KMeansTokens([t.signals for t in corpus(*WAKING).at_rate(200).training], 0))


def summary(runs):
    """Give each number's mean over runs, with its deviation."""
    cells = []
    for name in (name for name, value in runs[0].items() if not isinstance(value, list)):
        values = np.array([run[name] for run in runs])
        cells.append(f"{name} {values.mean():.4g}" + (f" ± {values.std(ddof=1):.2g}" if np.ptp(values) else ""))
    return " | ".join(cells)


def kappa_ratio(own, rivals):
    """Give the ratio of pooled kappas, with a 95% interval from resampling the subjects."""
    _, stages, subjects = night()

    def kappas(run, draws):
        tables = np.zeros((8, 5, 5))
        np.add.at(tables, (subjects, stages, run["predicted"]), 1)
        tables = tables[draws].sum(1)
        tables /= tables.sum((1, 2), keepdims=True)
        chance = (tables.sum(1) * tables.sum(2)).sum(1)
        return (tables.trace(axis1=1, axis2=2) - chance) / (1 - chance)

    draws = np.vstack([np.arange(8), np.random.default_rng(0).integers(8, size=(2000, 8))])
    ratios = kappas(own, draws) / np.mean([kappas(run, draws) for run in rivals], 0)
    return "{:.2f} ({:.2f} to {:.2f})".format(ratios[0], *np.quantile(ratios[1:], [0.025, 0.975]))


def report(results):
    for part in ("speed", "tokens", "ablations"):
        for key, row in results.get(part, {}).items():
            print(part, key, summary([row]), sep=" | ")
    for part in ("sleep", "remedies"):
        staging = {}
        for key, row in results.get(part, {}).items():
            staging.setdefault(key.split("/")[0], []).append(row)
        for key, runs in staging.items():
            rivals = [name for name in staging if name.startswith("k-means")] if key.startswith("tfm") else []
            ratios = (f"over {name} {kappa_ratio(runs[0], staging[name])}" for name in rivals)
            print(part, key, summary(runs), *ratios, sep=" | ")
    for part in ("eegmat", "imagery"):
        for key, runs in results.get(part, {}).items():
            print(part, key, f"{len(runs)} seeds", summary(runs), sep=" | ")


if __name__ == "__main__":
    real = [sleep, remedies, tokens, eegmat, imagery, ablations]
    report(run_parts("tfm_tokenizer", __doc__, [speed, *real], needs_data=real))
