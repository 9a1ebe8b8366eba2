"""RHOP beside pyRiemann and the other heads: `make bench M=rhop`, about 15 minutes on one core.

The primary comparison is the `small` RHOP against the class token, on the shipped ST-EEGFormer, frozen. Every head has
the same probe, whose penalty is chosen on validation data. A probe is deterministic, so a seed draws the 80% of the
training trials that it is fitted to, or in the part "random" the encoder's weights. Times are CPU seconds on one
thread. Finished rows are kept in build/bench/rhop.json. ARGS="cost frozen" runs only those parts.
"""

import time
import warnings
from functools import cache, lru_cache, partial

import numpy as np
import torch
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from real_sets import corpus, load, run_parts
from scipy import stats

from heptad.neuro_eeg.backbone import Features, Shape
from heptad.neuro_eeg.networks.decoder import NeuralDecoder
from heptad.neuro_eeg.networks.fitting import Network, Objective, fit_probe
from heptad.neuro_eeg.networks.heads import Head
from heptad.neuro_eeg.networks.scaling import scale, typical_deviation
from heptad.neuro_eeg.networks.storage import load_backbone, new_backbone
from heptad.neuro_eeg.rhop import ISICE, ISQRT, RHOP, karcher_mean, tangent_vectors
from heptad.neuro_eeg.tfm_tokenizer.pretraining import pretrain_on_tokens
from heptad.neuro_eeg.trials import TEST, TRAIN, VALIDATION

SETS, SEEDS = ("bci_iv_2b", "eegmat"), range(5)
EPOCHS = {"st-eegformer": 3, "tfm": 6, "biot": 6, "labram": 6}
HEADS = {
    **{name: (name, {}) for name in ("cls", "mean", "isqrt", "isice", "rhop")},
    "rhop, covariance in step 1": ("rhop", {"correlation": False}),
    "rhop, Euclidean step 2": ("rhop", {"riemannian": False}),
    "rhop, no step 4": ("rhop", {"sparse": False}),
    "rhop, no class token": ("rhop", {"summary": False}),
    "rhop, scale-invariant": ("rhop", {"scale_invariant": True}),
    "rhop, 2 segments": ("rhop", {"segments": 2}),
    "rhop, 1 segment": ("rhop", {"segments": 1}),
}
# The scaling of each set with the best mean validation accuracy in the part "scalings".
SCALING = {"bci_iv_2b": "trial", "eegmat": "trial"}
GAINED = ("cls", "isqrt", "rhop, covariance in step 1", "rhop", "rhop, scale-invariant")


def agreement():
    def run(preset, electrodes, segments, width):
        tokens = torch.from_numpy(np.random.default_rng(0).standard_normal((1, electrodes, segments, width)))
        matrices = RHOP(preset).gaussians(tokens)[0]
        with warnings.catch_warnings(action="ignore"):
            first, last = (mean_riemann(matrices.numpy(), tol=1e-12, maxiter=steps) for steps in (1, 500))
        mean, inputs = karcher_mean(matrices, 100), tokens[:, :, :2, :5].clone().requires_grad_()
        return {
            "one step": np.abs(karcher_mean(matrices).numpy() - first).max(),
            "mean": np.abs(mean.numpy() - last).max(),
            "tangent vectors": np.abs(
                tangent_vectors(matrices, mean).numpy() - tangent_space(matrices.numpy(), last)
            ).max(),
            "distance after one step": float(distance_riemann(first, last)),
            "mean distance of the matrices": float(tangent_vectors(matrices, mean).norm(dim=1).mean()),
            "zeros in g": float((RHOP(preset)(tokens) == 0).double().mean()),
            "gradcheck": torch.autograd.gradcheck(RHOP(preset), inputs, raise_exception=False),
        }

    for case in (("small", 3, 4, 64), ("paper", 3, 4, 200), ("paper", 19, 10, 200)):
        yield "{}, D = {}, T = {}, N = {}".format(*case), partial(run, *case)


def in_turns(steps, rounds):
    """Return each step's median CPU seconds, after one round of warming up."""
    seconds = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            began = time.process_time()
            step()
            seconds[name].append(time.process_time() - began)
    return {name: float(np.median(values[1:])) for name, values in seconds.items()}


def cost():
    def training_steps(model):
        torch.manual_seed(0)
        backbone, channels = new_backbone(model, "small", {}), ("C3", "Cz", "C4")
        signals, labels = torch.randn(32, 3, round(3.5 * backbone.sfreq)), torch.arange(32) % 2
        backbone.adopt(Shape(channels, signals.shape[-1], backbone.sfreq))
        inputs = backbone.prepare(signals)

        def step(network, optimizer):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(inputs, channels), labels).backward()
            optimizer.step()

        example = backbone(inputs, channels)
        networks = {name: Network(backbone, Head(name, example, 2, "small")) for name in list(HEADS)[1:5]}
        steps = {k: partial(step, n, torch.optim.AdamW(n.parameters(), 1e-4, fused=True)) for k, n in networks.items()}
        added = {name: 2 * (network.head.features - backbone.width) for name, network in networks.items()}
        return {"seconds": in_turns(steps, 9), "added weights": added}

    def poolings(segments):
        tokens, each = (
            torch.randn(8, 16, segments, 200, requires_grad=True),
            {"isqrt": ISQRT(), "isice": ISICE(), "rhop": RHOP()},
        )
        steps = {name: lambda pooling=pooling: pooling(tokens).sum().backward() for name, pooling in each.items()}
        return {"seconds": in_turns(steps, 3), "added weights": {k: 2 * p.features(tokens) for k, p in each.items()}}

    for model in EPOCHS:
        yield model, partial(training_steps, model)
    for segments in (4, 10):
        yield f"paper pooling alone, T = {segments}", partial(poolings, segments)


def gains(count, segments):
    """Return a gain from 0.5 to 2, uniform in its logarithm, for each of a trial's quarters."""
    drawn = 2 ** np.random.default_rng(0).uniform(-1, 1, (count, 4)).astype(np.float32)
    return drawn[:, np.arange(segments) * 4 // segments]


@lru_cache(6)
@torch.no_grad()
def encoded(name, part, scaling, seed=None, gained=None):
    """Return the features of the shipped encoder, or with a seed those of a random one."""
    if gained == "tokens":
        plain = encoded(name, part, scaling, seed, None)
        return plain._replace(tokens=plain.tokens * torch.tensor(gains(*plain.tokens.shape[::2]))[:, None, :, None])
    torch.manual_seed(seed or 0)
    encoder = load_backbone("st-eegformer") if seed is None else new_backbone("st-eegformer", "small", {}).eval()
    trials = load(name).part(part)
    encoder.adopt(Shape(trials.channels, trials.signals.shape[-1], trials.sfreq))
    signals = trials.signals * gains(*trials.signals.shape[::2])[:, None] if gained else trials.signals
    signals = torch.tensor(scale(signals, scaling, typical_deviation(load(name).part(TRAIN).signals)))
    blocks = [encoder(block, trials.channels) for block in signals.split(96 // len(trials.channels))]
    return Features(*map(torch.cat, zip(*blocks, strict=True)))


def new_head(label, features):
    return Head(HEADS[label][0], features, 2, "small", **HEADS[label][1]).eval()


@lru_cache(48)
@torch.no_grad()
def described(label, *source):
    features = encoded(*source)
    head = new_head(label, features)
    return torch.cat([head.describe(Features(*block)) for block in zip(*(p.split(32) for p in features), strict=True)])


def labels_of(name, part):
    return torch.from_numpy(np.unique(load(name).part(part).labels, return_inverse=True)[1])


@cache
def probe(name, label, scaling, encoder=None, draw=None):
    """Return a fitted head, and its validation."""
    (x, y), held = (
        (described(label, name, p, scaling, encoder, None), labels_of(name, p)) for p in (TRAIN, VALIDATION)
    )
    kept = slice(None) if draw is None else np.random.default_rng(draw).permutation(len(y))[: len(y) * 4 // 5]
    head = new_head(label, encoded(name, VALIDATION, scaling, encoder, None))
    return head, fit_probe(head, Objective(torch.ones(2)), (x[kept], y[kept]), held)


def by_subject(name, right):
    subjects = load(name).part(TEST).subjects
    return [100 * float(np.mean(right[subjects == subject])) for subject in np.unique(subjects)]


def tested(name, label, encoder=None, draw=None, gained=None):
    head, validation = probe(name, label, SCALING[name], encoder, draw)
    outputs = head.classifier(described(label, name, TEST, SCALING[name], encoder, gained))
    right = (outputs.argmax(1) == labels_of(name, TEST)).numpy()
    return {"subjects": by_subject(name, right), "validation": 100 * validation["accuracy"], "C": validation["C"]}


def scalings():
    def run(name, scaling):
        return {label: 100 * probe(name, label, scaling)[1]["accuracy"] for label in ("cls", "mean", "rhop")}

    for name in SETS:
        for scaling in ("channel", "trial", "fixed"):
            yield f"{name}/{scaling}", partial(run, name, scaling)


def frozen():
    def run(name, label, gained):
        return [tested(name, label, draw=seed, gained=gained) for seed in SEEDS]

    for name in SETS:
        for gained in (None, "signals", "tokens"):
            for label in GAINED if gained else HEADS:
                yield f"{name}{f', gain on {gained}' if gained else ''}/{label}", partial(run, name, label, gained)


def random():
    def run(name, seed):
        return {label: tested(name, label, encoder=seed) for label in ("cls", "mean", "rhop")}

    for name in SETS:
        for seed in SEEDS:
            yield f"{name}/{seed}", partial(run, name, seed)


@cache
def start_of(model):
    """Return weights that have not seen bci_iv_2b. BIOT learns eegmat's labels, and two others its hidden tokens."""
    if model in ("tfm", "labram"):
        return pretrain_on_tokens(corpus("eegmat"), model=model, updates=300, batch_size=16, device="cpu")[0]
    if model == "biot":
        other, decoder = load("eegmat"), NeuralDecoder("biot", scaling="trial", epochs=6, batch_size=16, device="cpu")
        return decoder.fit(other.part(TRAIN), validation=other.part(VALIDATION)).network_.backbone
    return model


def backbones():
    def run(model, setting, head):
        trials, start = load("bci_iv_2b"), None if setting == "from scratch" else start_of(model)
        options = {
            "epochs": EPOCHS[model],
            "batch_size": 32,
            "augment": setting != "frozen" and model != "tfm",
            "scaling": None if model == "tfm" else "trial",
        }
        decoder = NeuralDecoder(model, head=head, pretrained=start, frozen=setting == "frozen", device="cpu", **options)
        began = time.process_time()
        decoder.fit(trials.part(TRAIN), validation=trials.part(VALIDATION))
        row = {"seconds": time.process_time() - began, "validation": 100 * decoder.training_["best"]["accuracy"]}
        test = trials.part(TEST)
        return row | {"subjects": by_subject("bci_iv_2b", decoder.predict(test) == test.labels)}

    for model in EPOCHS:
        for setting in ("from scratch", "frozen", "fine-tuned"):
            for head in ("mean", "rhop"):
                yield f"{model}, {setting}/{head}", partial(run, model, setting, head)


def compared(runs, reference):
    """Give the accuracy ± its deviation over seeds, and the lead with Student's 95% interval over subjects."""
    scores, others = (np.array([run["subjects"] for run in each]) for each in (runs, reference))
    leads = scores.mean(0) - others.mean(0)
    margin = stats.t.ppf(0.975, len(leads) - 1) * stats.sem(leads)
    spread = f" ± {scores.mean(1).std(ddof=1):.1f}" if len(runs) > 1 else ""
    lead = f"{leads.mean():+.1f} ({leads.mean() - margin:+.1f} to {leads.mean() + margin:+.1f})"
    return f"{scores.mean():.1f}{spread} | {lead} | validation {np.mean([run['validation'] for run in runs]):.1f}"


def report(results):
    for key, row in results.get("agreement", {}).items():
        print(key, *(f"{name} {value:.2g}" for name, value in row.items()), sep=" | ")
    for key, row in results.get("cost", {}).items():
        seconds, added = row["seconds"], row["added weights"]
        unit = seconds.get("mean", seconds["rhop"])
        print(key, *(f"{k} {1e3 * s:.0f} ms, ×{s / unit:.2f}, +{added[k]:,}" for k, s in seconds.items()), sep=" | ")
    for key, row in results.get("scalings", {}).items():
        print("validation", key, *(f"{name} {value:.1f}" for name, value in row.items()), sep=" | ")
    for key, runs in (rows := results.get("frozen", {})).items():
        name, label = key.split("/")
        against = f"{name.split(',')[0]}/{label if ',' in name else 'cls'}"
        print(key, compared(runs, rows[against]), f"against {against}", sep=" | ")
    for name in SETS:
        if rows := [row for key, row in results.get("random", {}).items() if key.startswith(name)]:
            for label in rows[0]:
                print(f"random/{name}/{label}", compared([r[label] for r in rows], [r["cls"] for r in rows]), sep=" | ")
    for key, row in (rows := results.get("backbones", {})).items():
        print(key, compared([row], [rows[key.split("/")[0] + "/mean"]]), f"{row['seconds']:.0f} s", sep=" | ")


if __name__ == "__main__":
    real = [scalings, frozen, random, backbones]
    report(run_parts("rhop", __doc__, [agreement, cost, *real], needs_data=real))
