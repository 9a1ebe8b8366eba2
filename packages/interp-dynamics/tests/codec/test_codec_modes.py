"""Modes, pictures, switching channels off, and receptive fields."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import r2_score
from torch import nn

from heptad.interp_dynamics import codec
from heptad.shared.errors import ComputationError, InputError


def planted(rows, seed):
    """Synthetic: each row holds one or two of five motifs on disjoint channels."""
    random = np.random.default_rng(seed)
    motifs = np.kron(np.eye(5), [[1.0, 2.0, 3.0, 1.5]])
    labels = random.integers(5, size=rows)
    present = np.eye(5)[labels] + np.eye(5)[(labels + random.integers(1, 5, rows)) % 5] * (
        random.random((rows, 1)) < 0.3
    )
    return present @ motifs + 0.02 * random.normal(size=(rows, 20)), motifs, labels


@pytest.fixture(scope="module")
def modes():
    return codec.fit_modes(planted(1500, 0)[0], count=100, nonnegative=True, updates=900, device="cpu")


def test_planted_motifs_come_back_and_are_named(modes):
    values, motifs, labels = planted(300, 1)
    correlations = modes.correlations(values, labels)
    for label, motif in enumerate(motifs):
        found = modes.dictionary[correlations[label].argmax()]
        assert found @ motif / np.linalg.norm(found) / np.linalg.norm(motif) > 0.9
    best = correlations[2].argmax()
    assert correlations[2][best] == pytest.approx(np.corrcoef(modes.loadings(values)[:, best], labels == 2)[0, 1])


def test_codes_are_zero_or_above_the_threshold_and_dead_modes_are_dropped(modes):
    codes = modes.loadings(planted(1500, 0)[0])
    assert ((codes == 0) | (codes >= 0.8)).all() and (codes == 0).any() and (modes.dictionary >= 0).all()
    assert codes.any(0).all() and codes.shape[1] == modes.living < modes.fitted == 100


def test_r2_is_against_the_channels_means_and_held_out(modes):
    values = planted(300, 1)[0]
    expected = r2_score(values, modes.loadings(values) @ modes.dictionary, multioutput="variance_weighted")
    assert modes.score(values) == pytest.approx(expected, abs=1e-5) and expected > 0.8
    noise = np.random.default_rng(0).normal(size=(60, 30)) + 5 * np.arange(30)
    assert codec.fit_modes(noise, centre=True, updates=100, device="cpu").r2 < 0.02


def test_a_fit_repeats_whatever_the_units_and_leaves_the_global_seed():
    values, state = planted(60, 0)[0], torch.get_rng_state()
    first, second = (codec.fit_modes(values * k, updates=20, threshold=0.5, device="cpu") for k in (1, 1024))
    assert_allclose(1024 * first.dictionary, second.dictionary, rtol=1e-4)
    assert torch.equal(state, torch.get_rng_state())


def test_the_papers_preset_has_three_modes_a_channel():
    assert codec.fit_modes(planted(40, 0)[0], preset="paper", device="cpu").fitted == 60


def test_modes_are_refused_where_there_can_be_none():
    with pytest.raises(InputError, match="at least 20"):
        codec.fit_modes(np.eye(5))
    with pytest.raises(ComputationError, match="hardly differ"):
        codec.fit_modes(np.ones((30, 4)))
    with pytest.raises(ComputationError, match="no mode fires"):
        codec.fit_modes(planted(30, 0)[0], threshold=0.9999, updates=2, device="cpu")


def test_maps_of_a_partition_add_up_to_input_times_gradient(net, x):
    one = x[0].clone().requires_grad_()
    net(one[None]).max().backward()
    parts = [codec.contribution_map(net, x[0], "blocks.1", channels) for channels in ([0, 3], [1], [2, 4, 5])]
    assert_allclose(sum(parts), x[0] * one.grad, atol=1e-12)


def test_a_map_is_the_sum_over_units_and_leaves_out_paths_around_the_layer(net, x):
    one, kept = x[:1].clone().requires_grad_(), []
    with net.blocks[1].first.register_forward_hook(lambda _, __, out: kept.append(out)):
        (upper,) = torch.autograd.grad(net(one)[0, 2], kept, retain_graph=True)
    units = zip(kept[0][0, 4].flatten(), upper[0, 4].flatten(), strict=True)
    expected = sum(g * torch.autograd.grad(h, one, retain_graph=True)[0] for h, g in units) * x[:1]
    assert_allclose(codec.contribution_map(net, x[0], "blocks.1.first", [4], target=2), expected[0], atol=1e-12)


def test_a_masked_image_shows_a_patch_and_hides_a_speck():
    values = np.zeros((3, 20, 20))
    values[:, 2:10, 2:10], values[:, 15, 15] = -1, 100
    shown = codec.masked_image(np.full((20, 20, 3), 0.5), values)
    assert shown[5, 5].tolist() == [0.5] * 3 and not shown[13:, 13:].any()


def test_switching_nothing_off_changes_nothing_and_hooks_go(net, x):
    intact = net(x)
    with codec.switched_off(net, "blocks.1", []), codec.switched_off(net, "stem", range(6), preserve=True):
        assert torch.equal(net(x), intact)
    with codec.switched_off(net, "blocks.2", range(6)):
        assert torch.equal(net(x)[0], net.head.bias)
    with pytest.raises(InputError, match="from 0 to 5"), codec.switched_off(net, "blocks.1", [6]):
        net(x)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in net.modules())


class Rigid(nn.Module):
    """Remembers its batch size, so that a layer's output cannot fan out."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x).view(len(x), -1)


@pytest.mark.parametrize("preserve", [False, True])
@pytest.mark.parametrize("rigid", [False, True])
def test_control_counts_what_switching_off_does(preserve, rigid):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 20), nn.ReLU(), nn.Linear(20, 3))
    inputs, layer = 3 * torch.randn(40, 6), "inner.1" if rigid else "1"
    weights = dict(enumerate(model[2].weight.detach().numpy()))
    model = Rigid(model) if rigid else model
    labels = model(inputs).argmax(1)
    labels[:5] = 0
    intact = model(inputs).argmax(1) == labels
    result = codec.control(model, inputs, labels, layer, {"readout": weights}, percents=[30], preserve=preserve)
    assert len(result.effects) == 3
    for effect in result.effects:
        with codec.switched_off(model, layer, np.argsort(weights[effect.output])[-6:], preserve=preserve):
            right = model(inputs).argmax(1) == labels
        for counts, rows in ((effect.own, labels == effect.output), (effect.others, labels != effect.output)):
            assert counts == (right[rows].sum(), intact[rows].sum(), rows.sum())
    (row,) = result.summary()
    assert row["class"] == sum(effect.own[0] for effect in result.effects) / int(intact.sum())
    assert (row["class"] > row["others"]) == preserve


def test_a_stimulus_with_time_on_another_axis_is_refused():
    with pytest.raises(InputError, match="put time on axis 0"):
        codec.fit_retina(np.ones((2, 600)), np.ones(600))


def test_fields_are_mean_gradients_and_flip_in_an_on_off_cell():
    model = nn.Sequential(nn.Linear(3, 8, bias=False), nn.ReLU(), nn.Linear(8, 1, bias=False))
    model[0].weight.data = torch.tensor([[1.0, 0, 0], [-1, 0, 0]]).repeat(4, 1)
    model[2].weight.data = torch.tensor([[0.25, 0.125]]).repeat(1, 4)
    clips = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    result = codec.receptive_fields(model, clips, steps=4, count=60, batch_size=64)
    slopes = np.where(clips[:, 0] > 0, 1, -0.5)
    active = result.modes.loadings(np.hstack([result.contributions.positive["1"], -result.contributions.negative["1"]]))
    assert_allclose(result.fields[:, 0, 0], [slopes[active[:, mode] > 0].mean() for mode in result.mode], atol=1e-6)
    assert_allclose(result.mean, [[slopes.mean(), 0, 0]], atol=1e-6)
    assert result.fields[:, 0, 0].max() > 0.9 and result.fields[:, 0, 0].min() < -0.2
    assert_allclose(result.cosine, np.sign(result.fields[:, 0, 0] * slopes.mean()), atol=1e-6)
    assert result.reliability[result.difference.argmax()] > 0.99
    assert len(codec.plot_receptive_fields(result).axes) > 1
