"""Training, streaming and analysing with the online rules, as a user does."""

import json
import signal
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from heptad.shared import ComputationError, InputError
from heptad.shared import training as loop
from heptad.snn.architecture import Architecture
from heptad.snn.data import Encoding, from_arrays
from heptad.snn.model import load_model, save_model
from heptad.snn.network import Network
from heptad.snn.opzo import Stream, analyse, plot_analysis
from heptad.snn.opzo.analysis import memory as held_memory
from heptad.snn.opzo.analysis import operations
from heptad.snn.opzo.learner import check_online
from heptad.snn.opzo.recipe import recipe
from heptad.snn.opzo.sweep import Sweep
from heptad.snn.scoring import accuracy, logits
from heptad.snn.settings import Settings
from heptad.snn.training import fit

NAMES = ["left", "middle", "right"]
ARCHITECTURE = Architecture(
    shape=(18,), classes=3, layers="24,16", beta=0.5, reset="immediate", surrogate="sigmoid", norm="weight", dropout=0.1
)
SETTINGS = Settings(rule="opzo", batch_size=16, learning_rate=0.02)


def recordings(count, seed):
    """Each class makes its third of the channels busier."""
    labels = np.arange(count) % 3
    rates = np.where(np.arange(18) // 6 == labels[:, None], 0.6, 0.1)
    x = np.random.default_rng(seed).random((count, 6, 18)) < rates[:, None]
    return from_arrays(x.astype(np.uint8), [NAMES[i] for i in labels], still=False)


@pytest.fixture(scope="module")
def splits():
    return recordings(96, 0), recordings(60, 1)


@pytest.fixture(scope="module")
def trained(splits):
    return fit(ARCHITECTURE, SETTINGS, *splits, epochs=6, device="cpu")


@pytest.fixture
def model(trained):
    return deepcopy(trained)


def state(model):
    return deepcopy([model.network.state_dict(), model.learner.feedback.state_dict()])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rule": "ottt"},
        {"rule": "dfa"},
        {"perturb": "potentials", "distribution": "gaussian", "noise": (0.3, 0.1)},
        {"local_loss": 0.5, "intermediate": 1},
        {"every_step": True, "learning_rate": 0.005},
    ],
)
def test_the_rules_learn(splits, changes):
    model = fit(ARCHITECTURE, replace(SETTINGS, **changes), *splits, epochs=5, device="cpu")
    assert accuracy(model.network, recordings(60, 2)) > 0.9


def test_evaluation_adds_no_noise_and_leaves_the_feedback_alone(model, splits):
    before, scores = state(model), logits(model.network, splits[1])
    assert_close(Stream(model).feed(splits[1].batch([0])[:, 0]).mean(0), scores[0])
    assert torch.equal(scores, logits(model.network, splits[1]))
    assert_close(state(model), before, rtol=0, atol=0)


def test_a_resumed_run_equals_an_unbroken_one(splits, tmp_path, monkeypatch):
    settings = replace(SETTINGS, local_loss=0.1, noise=(0.3, 0.1))
    arguments, options = (ARCHITECTURE, settings, *splits), {"updates": 6, "device": "cpu"}
    unbroken = fit(*arguments, **options)
    monkeypatch.setattr(loop, "PROGRESS_SECONDS", 0.0)

    def interrupt(fraction, _):
        if fraction == 0.5:
            signal.raise_signal(signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert fit(*arguments, **options, out=tmp_path / "m", on_progress=interrupt).stopped == "interrupt"
    finally:
        signal.signal(signal.SIGINT, handler)
    fit(*arguments, **options, out=tmp_path / "m", resume=True)
    assert unbroken.learner.feedback.steps == 36
    assert_close(state(load_model(tmp_path / "m")), state(unbroken), rtol=0, atol=0)


@pytest.mark.parametrize("structure", [{}, {"neuron": "cuba", "reset": "zero"}, {"layers": "c3,p,c4s2,6"}])
def test_a_recording_in_pieces_gives_the_networks_own_output(structure):
    torch.manual_seed(0)
    network = Network(replace(ARCHITECTURE, shape=(2, 6, 6), **structure)).double().eval()
    x, stream = torch.randint(3, (11, 2, 6, 6)), Stream(network)
    for _ in range(2):
        assert stream.prediction is None
        pieces = torch.cat([stream.feed(piece) for piece in (x[:4], x[4:4], x[4], x[5:].numpy())])
        assert_close(pieces, network.outputs(network.run(x[:, None]).features)[:, 0])
        assert stream.prediction == str(int(network(x[:, None]).argmax()))
        stream.reset()


def test_learning_does_not_depend_on_how_a_recording_is_cut(trained, splits):
    x, found = splits[0].batch([0])[:, 0], []
    for cuts in ([], [1, 2, 5]):
        model = deepcopy(trained)
        stream = Stream(model, interval=4)
        outputs = torch.cat([stream.feed(piece, "right") for piece in np.split(x, cuts)])
        stream.reset()
        found.append([outputs, state(model)])
    assert_close(*found, rtol=0, atol=0)
    assert not torch.equal(model.network.readout.weight, trained.network.readout.weight)


def test_a_stream_follows_a_change_of_labels_and_is_saved(model, splits, tmp_path):
    training, validation = splits
    stream, steps = Stream(model, learning_rate=0.01), float(model.learner.feedback.steps)
    for i in range(len(training)):
        stream.feed(training.batch([i])[:, 0], (training.labels[i] + 1) % 3)
        stream.reset()
    assert model.learner.feedback.steps == pytest.approx(steps + 96 * 6 / 16)
    save_model(model, tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    assert accuracy(loaded.network, replace(validation, labels=(validation.labels + 1) % 3)) > 0.9
    assert_close(state(loaded), state(model))


def test_a_new_still_network_learns_from_single_images():
    torch.manual_seed(0)
    stream = Stream(Network(replace(ARCHITECTURE, still=True, steps=2)), learning_rate=0.02)
    images = 2 * torch.eye(3).repeat_interleave(6, 1)
    for i in range(90):
        stream.feed(images[i % 3], i % 3)
    assert [int(stream.feed(image).sum(0).argmax()) for image in images] == [0, 1, 2]


def test_a_model_from_bptt_can_go_on_online(splits, tmp_path):
    model = fit(ARCHITECTURE, Settings(), *splits, updates=2, device="cpu")
    assert analyse(model, splits[0], batches=2, warm_up=30)["rules"]["opzo"]["feedback_cosine"][1] > 0.5
    stream = Stream(model)
    stream.feed(splits[0].batch([0])[:, 0], 0)
    stream.reset()
    save_model(model, tmp_path / "m")
    assert load_model(tmp_path / "m").learner.feedback.matrix.any()


def test_a_stream_refuses_bad_input_and_keeps_its_weights(model):
    stream, before = Stream(model), state(model)
    for frames, label, cause in [
        (np.zeros((3, 5)), None, r"\(steps, 18\)"),
        ("a.wav", None, "array of numbers"),
        (np.full(18, np.nan), 0, "not finite"),
        (np.zeros(18), "up", "left, middle, right"),
        (np.zeros(18), 3, "below 3"),
    ]:
        with pytest.raises(InputError, match=cause):
            stream.feed(frames, label)
    stream.feed(np.full((3, 18), 1e300), 0)
    with pytest.raises(ComputationError):
        stream.reset()
    assert_close(model.network.state_dict(), before[0], rtol=0, atol=0)
    assert stream.feed(np.ones(18)).isfinite().all()


def test_the_analysis_ranks_the_rules_and_leaves_the_model_alone(model, splits):
    before = state(model)
    summary = json.loads(json.dumps(analyse(model, splits[0], batches=5), allow_nan=False))
    assert_close(state(model), before, rtol=0, atol=0)
    rules, memory = summary["rules"], summary["memory"]
    assert rules["ottt"]["cosine"] == pytest.approx([1, 1])
    assert rules["opzo"]["feedback_cosine"][1] > 0.7 > rules["dfa"]["feedback_cosine"][1]
    assert rules["zo"]["variance"][0] > rules["opzo"]["variance"][0]
    assert memory["opzo"][0] == memory["opzo"][2] < memory["bptt"][1] < memory["bptt"][2] / 8
    assert [len(axes.lines) for axes in plot_analysis(summary).axes] == [4, 4, 2, 2]


def test_the_analysis_would_see_a_history(model, monkeypatch):
    forward = Sweep.forward

    def hoarding(self, x, **options):
        vars(self).setdefault("history", []).append(x.clone())
        return forward(self, x, **options)

    monkeypatch.setattr(Sweep, "forward", hoarding)
    short, long = held_memory(model.network, model.settings, (10, 30))["opzo"]
    assert long > short


def test_the_counts_of_operations_follow_the_formulas():
    counts = operations(Network(replace(ARCHITECTURE, layers="50,50,50,50")))
    assert (counts["ottt"], counts["opzo"]) == (3 * 50**2 + 3 * 50, 4 * 3 * 50)


@pytest.mark.parametrize("preset", ["small", "paper"])
@pytest.mark.parametrize(
    ("encoding", "convolutional"),
    [
        (Encoding("images", (1, 28, 28)), False),
        (Encoding("images", (3, 32, 32)), True),
        (Encoding("images", (3, 2, 2)), True),
        (Encoding("events", (2, 34, 34), dt=0.01), False),
        (Encoding("events", (2, 128, 128), dt=0.01), True),
        (Encoding("events", (700,), dt=0.01), False),
        (Encoding("audio", (64,), dt=0.01), False),
        (Encoding("frames", (5,)), False),
    ],
)
def test_every_recipe_can_be_trained_online(encoding, convolutional, preset):
    for layers in (None, "7"):
        structure, settings = recipe(encoding, preset, layers)
        architecture = Architecture(**{"shape": encoding.shape, "classes": 4, "still": encoding.still} | structure)
        check_online(architecture, Settings(rule="opzo", **settings))
        assert architecture.layers == "7" if layers else ("c" in architecture.layers) == convolutional
