"""Training, saving, resuming and scoring, on synthetic words."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heptad.shared import InputError
from heptad.snn import Architecture, Network, Settings, evaluate, evaluate_robustness, load_model, save_model, train
from heptad.snn.architecture import parse_layers
from heptad.snn.data import from_arrays
from heptad.snn.robustness import attack, corrupt
from heptad.snn.scoring import firing_rates, groups, logits
from heptad.snn.synthetic import words
from heptad.snn.training import bptt_loss
from heptad.snn.workflow import hold_out

DATA, UNSEEN = words(240, steps=25, channels=24), words(120, steps=25, channels=24, seed=1)
QUICK = {"layers": "48", "device": "cpu"}


@pytest.fixture(scope="module")
def model():
    return train(DATA, neuron="dgn", epochs=40, **QUICK)


def test_a_dgn_learns_words_that_differ_only_in_their_order(model):
    result = evaluate(model, UNSEEN)
    assert result.accuracy > 0.9
    assert result.interval[0] < result.accuracy <= result.interval[1] <= 1
    assert result.confusion.sum(1).tolist() == [20] * 6


@pytest.mark.parametrize(
    "options",
    [{"neuron": name} for name in ("lif", "cuba", "s-DGN", "integer", "pit", "relu")]
    + [{"neuron": "dgn", "layers": "r16"}, {"rule": "opzo", "local_loss": 0.1, "layers": "16,16"}],
)
def test_a_saved_model_gives_the_same_scores_and_has_learnt(options, tmp_path):
    trained = train(DATA, epochs=3, out=tmp_path, **QUICK | options)
    assert trained.history[-1]["loss"] < trained.history[0]["loss"]
    opened = load_model(tmp_path)
    assert torch.equal(logits(opened.network, UNSEEN), logits(trained.network, UNSEEN))
    assert (opened.settings, opened.history, opened.classes) == (trained.settings, trained.history, DATA.classes)
    if trained.learner is not None:
        torch.testing.assert_close(opened.learner.state_dict(), trained.learner.state_dict(), rtol=0, atol=0)


def test_resuming_keeps_the_saved_settings_and_refuses_others(tmp_path):
    first = train(DATA, neuron="cuba", beta=0.7, epochs=1, out=tmp_path, **QUICK)
    second = train(DATA, epochs=2, out=tmp_path, resume=True, device="cpu")
    assert second.network.architecture == first.network.architecture
    assert second.history[0] == first.history[0] and second.history[-1]["epoch"] == 2
    with pytest.raises(InputError, match="beta"):
        train(DATA, epochs=3, beta=0.8, out=tmp_path, resume=True, device="cpu")
    with pytest.raises(InputError, match="no checkpoint"):
        train(DATA, out=tmp_path / "other", resume=True)


def test_a_checkpoint_without_a_model_resumes_with_the_same_options(tmp_path):
    first = train(DATA, beta=0.7, updates=1, out=tmp_path, **QUICK)
    for name in ("config.json", "model.safetensors"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="beta was"):
        train(DATA, updates=2, out=tmp_path, resume=True, **QUICK)
    assert train(DATA, beta=0.7, updates=2, out=tmp_path, resume=True, **QUICK).history[0] == first.history[0]


def test_a_seed_repeats_a_run_on_augmented_images():
    images = from_arrays(np.random.default_rng(0).integers(0, 256, (24, 3, 16, 16), np.uint8), np.arange(24) % 2)
    runs = [train(images, updates=3, seed=seed, layers="c4s2,b4,g", steps=2, device="cpu") for seed in (1, 1, 2)]
    first, again, other = (logits(run.network, images) for run in runs)
    assert runs[0].settings.shift and runs[0].network.architecture.steps == 2
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_the_rate_penalty_lowers_firing():
    free, held = (train(DATA, epochs=5, rate_penalty=weight, **QUICK) for weight in (0, 100))
    assert firing_rates(held.network, UNSEEN)[0] < 0.6 * firing_rates(free.network, UNSEEN)[0]


@pytest.mark.parametrize("step_loss", [False, True])
@pytest.mark.parametrize("norm", ["none", "batch"])
def test_padding_does_not_reach_the_loss(step_loss, norm):
    torch.manual_seed(0)
    network, x = Network(Architecture(shape=(5,), classes=3, layers="8", norm=norm)), torch.rand(9, 1, 5) * 4
    settings, label = Settings(step_loss=step_loss, rate_penalty=1.0), torch.tensor([1])
    padded = bptt_loss(network, settings, x, label, torch.tensor([4]))
    torch.testing.assert_close(padded, bptt_loss(network, settings, x[:4], label, None))


def test_the_sigmoid_surrogate_stays_finite_far_from_the_threshold():
    neuron = Network(Architecture(shape=(1,), classes=2, layers="1", surrogate="sigmoid")).fires()[0].neuron
    x = torch.tensor([[-500.0, 1.0, 500.0]], requires_grad=True)
    assert torch.autograd.grad(neuron.sequence(x).sum(), x)[0].tolist() == [[0, 1, 0]]


def test_validation_takes_a_share_of_every_class_and_nothing_twice():
    fitted, held = hold_out(DATA, 0.1)
    assert np.bincount(held.labels).tolist() == [4] * 6
    assert sorted(fitted.names + held.names) == sorted(DATA.names)


def test_batches_cover_the_samples_once_within_their_bound(monkeypatch):
    monkeypatch.setattr("heptad.snn.scoring.MOST_VALUES", 7 * 25 * 24)
    batches = list(groups(DATA))
    assert np.concatenate(batches).tolist() == list(range(240)) and max(map(len, batches)) == 7


def test_a_damaged_folder_is_named(model, tmp_path):
    save_model(model, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["architecture"]["layers"] = "47"
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)


def test_noise_has_its_rate_and_direction():
    generator = np.random.default_rng(0)
    x = generator.poisson(0.5, (100, 20, 50)).astype(np.uint8)
    assert np.array_equal(corrupt(x, 0, 0, generator), x)
    dropped, added = corrupt(x, 0, 0.3, generator), corrupt(x, 0.05, 0, generator)
    assert (dropped <= x).all() and dropped.sum() / x.sum() == pytest.approx(0.7, abs=0.01)
    assert np.array_equal(added[x > 0], x[x > 0]) and added[x == 0].mean() == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize("method", ["fgsm", "bim", "pgd"])
def test_an_attack_on_a_linear_model_goes_to_the_worst_corner_that_data_allows(method):
    weight = torch.tensor([[1.0, -2.0, 3.0], [0.0, 0.0, 0.0]])
    x, options = torch.tensor([[[0.5, 0.5, 0.02]]]), {"epsilon": 0.1, "bounds": (0, 1), "method": method}
    found = attack(
        lambda x, _: x[0] @ weight.T, x, None, torch.tensor([0]), generator=np.random.default_rng(0), **options
    )
    torch.testing.assert_close(found, torch.tensor([[[0.4, 0.6, 0.0]]]))


def test_attacks_hurt_more_than_no_noise_and_zero_noise_changes_nothing(model):
    conditions = evaluate_robustness(model, UNSEEN, added=[0, 0.9], dropped=[0], epsilons=[0.3])
    clean = conditions[0].accuracy
    assert [c.kind for c in conditions] == ["clean", "added", "added", "dropped", "mixed", "fgsm", "bim", "pgd"]
    for c in conditions:
        assert c.accuracy < clean - 0.3 if c.added or c.epsilon else c.accuracy == clean


TERMS = st.one_of(
    st.tuples(st.sampled_from("c"), st.integers(1, 6), st.integers(1, 2)),
    st.tuples(st.just("p"), st.just(0), st.just(1)),
)


@given(st.lists(TERMS, max_size=3), st.sampled_from([",", ", ", " ", "-"]), st.integers(8, 13))
def test_the_notation_gives_the_shapes_that_the_network_makes(terms, separator, side):
    text = separator.join([*("P" if kind == "p" else f"c{width}s{stride}" for kind, width, stride in terms), "5"])
    architecture = Architecture(shape=(2, side, 9), classes=2, layers=text)
    assert [layer.width for layer in parse_layers(text)] == [*(width for _, width, _ in terms), 5]
    spikes = Network(architecture).run(torch.ones(2, 1, 2, side, 9)).spikes
    shapes = [shape for shape, layer in zip(architecture.shapes()[1:], parse_layers(text), strict=True) if layer.width]
    assert [tuple(layer.shape[2:]) for layer in spikes] == shapes


@pytest.mark.parametrize(
    ("layers", "cause"),
    [("", "no layer"), ("12x", "no layer"), ("0", "no layer"), ("p", "at least one"), ("8,c4", "dense layers"),
     ("b8", "follows a convolution"), ("c4,p,p,p,p", "more pooling"), ("999999,999999", "limit")],
)  # fmt: skip
def test_bad_layers_are_explained(layers, cause):
    with pytest.raises(InputError, match=cause):
        Architecture(shape=(1, 8, 8), classes=2, layers=layers)
