"""The integral: closed forms, invariances, and captum as an oracle."""

import gc

import numpy as np
import pytest
import torch
from captum.attr import LayerConductance
from numpy.testing import assert_allclose
from torch import nn

from heptad.interp_dynamics.codec import Contributions, contributions, depth_statistics, quadrature, surprisal
from heptad.interp_dynamics.codec.layers import channel_axis, default_layers
from heptad.shared.errors import ComputationError, InputError


def linear(*weights):
    layers = [nn.Linear(len(rows[0]), len(rows), bias=False) for rows in weights]
    for layer, rows in zip(layers, weights, strict=True):
        layer.weight.data = torch.tensor(rows, dtype=torch.float32)
    return layers


@pytest.mark.parametrize("rule", ["adaptive", "even"])
def test_the_gap_shrinks_with_the_steps_at_every_block(net, x, rule):
    coarse, fine = (contributions(net, x, ["stem", "blocks.0", "blocks.1"], steps=s, rule=rule) for s in (2, 150))
    for layer in fine.layers:
        assert fine.gaps[layer].mean() < min(0.01, coarse.gaps[layer].mean() / 5)
    change = (net(x) - net(0 * x)).detach().numpy()
    assert_allclose(fine.change, change[range(5), net(x).argmax(1)])


@pytest.mark.parametrize("baseline", [None, 0.5])
def test_one_step_is_exact_in_a_linear_network(baseline):
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 3)), torch.randn(5, 4)
    result = contributions(model, inputs.numpy(), "0", target=2, steps=1, baseline=baseline)
    expected = (model[0](inputs) - model[0](torch.full((4,), baseline or 0.0))) * model[1].weight[2]
    assert_allclose(result.net["0"], expected.detach(), atol=1e-6)


def test_the_rule_is_the_trapezoid_which_is_exact_for_a_square():
    model = nn.Sequential(nn.Identity(), *linear([[1, 2]]))
    result = contributions(model, torch.tensor([[3.0, 1.0]]), "0", target=lambda out: out**2, steps=1)
    assert_allclose(result.net["0"], [[15, 10]])


def test_the_last_block_gives_its_weight_times_its_pooled_change(net, x):
    labels = [4, 0, 0, 2, 1]
    pooled = [net.blocks(net.relu(net.stem(part))).mean((2, 3)).detach() for part in (x, 0 * x)]
    result = contributions(net, x, target=labels, steps=3)
    assert_allclose(result.net["blocks.2"], (pooled[0] - pooled[1]) * net.head.weight[labels].detach(), atol=1e-12)
    assert_allclose(result.activations["blocks.2"], pooled[0], atol=1e-12)


def test_many_steps_agree_with_captum_in_both_signs(net, x):
    units = LayerConductance(net, net.blocks[0]).attribute(x[:2], target=1, n_steps=600).detach()
    result = contributions(net, x[:2], "blocks.0", target=1, steps=300, batch_size=64)
    for ours, theirs in ((result.positive, units.clamp_min(0)), (result.negative, units.clamp_max(0))):
        assert_allclose(ours["blocks.0"], theirs.sum((2, 3)), rtol=0.01, atol=1e-4)


def test_adaptive_steps_find_a_change_that_even_steps_miss():
    model = nn.Sequential(*linear([[60.0]]), nn.Tanh())
    errors = [contributions(model, torch.ones(1, 1), "0", steps=23, rule=rule) for rule in ("adaptive", "even")]
    assert errors[0].completeness_error < 0.03 and errors[1].completeness_error > 0.3


def test_the_gap_shows_a_layer_that_not_every_path_crosses(net, x):
    result = contributions(net, x, ["blocks.0", "blocks.1.second"], steps=40)
    assert np.median(result.gaps["blocks.0"]) < 0.02 < 0.3 < np.median(result.gaps["blocks.1.second"])


def test_rescaling_a_relu_channel_changes_its_activation_alone():
    def measure(a):
        first, second = linear([[a, 2 * a], [1, -1]], [[3 / a, 1]])
        return contributions(nn.Sequential(first, nn.ReLU(), second, nn.Tanh()), torch.tensor([[0.2, 0.1]]), "1")

    plain, scaled = measure(1.0), measure(8.0)
    assert_allclose(scaled.net["1"], plain.net["1"], rtol=1e-5)
    assert_allclose(scaled.activations["1"], plain.activations["1"] * [8, 1], rtol=1e-5)


def test_a_loud_channel_without_outgoing_weights_contributes_nothing():
    result = contributions(nn.Sequential(*linear([[1000], [1]], [[0, 2]])), torch.ones(1, 1), "0")
    assert result.activations["0"][0, 0] == 1000
    assert_allclose(result.net["0"], [[0, 2]], rtol=1e-5)


def test_opposite_effects_in_two_places_do_not_cancel():
    model = nn.Sequential(nn.Identity(), nn.Flatten(), *linear([[2, -3]]))
    result = contributions(model, torch.ones(1, 1, 1, 2), "0", steps=2, channel_axis=1)
    assert (result.positive["0"].item(), result.negative["0"].item()) == (2, -3)


@pytest.mark.parametrize("rule", ["adaptive", "even", "gradient"])
def test_batch_size_other_layers_and_other_inputs_do_not_matter(net, x, rule):
    whole = contributions(net, x, ["blocks.2", "stem", "blocks.1"], steps=21, rule=rule, batch_size=13)
    alone = contributions(net, x[3:], "blocks.1", steps=21, rule=rule, batch_size=1)
    assert_allclose(whole[3:].positive["blocks.1"], alone.positive["blocks.1"], atol=1e-10)
    assert_allclose(whole[3:].negative["blocks.1"], alone.negative["blocks.1"], atol=1e-10)


def test_in_place_relus_do_no_harm(net, x):
    layers = ["stem", "blocks.0.second", "blocks.0.norm", "blocks.0.relu#2", "blocks.0"]
    in_place = contributions(net, x, layers, steps=5)
    for module in net.modules():
        module.inplace = False
    plain = contributions(net, x, layers, steps=5)
    for layer in layers:
        assert_allclose(in_place.positive[layer], plain.positive[layer], atol=1e-12)
    assert_allclose(in_place.activations["stem"], net.stem(x).mean((2, 3)).detach(), atol=1e-12)
    assert_allclose(in_place.net["blocks.0.relu#2"], in_place.net["blocks.0"], atol=1e-12)


@pytest.mark.parametrize("rule", ["adaptive", "even"])
def test_passes_are_counted_and_the_points_in_memory_do_not_grow(net, x, rule, monkeypatch):
    alive, most, rows = [0], [], []
    monkeypatch.setattr(quadrature.Point, "__del__", lambda _: alive.append(alive.pop() - 1), raising=False)
    create = quadrature.Point.__init__

    def counted(self, *fields):
        alive[0] += 1
        most[-1] = max(most[-1], alive[0])
        create(self, *fields)

    monkeypatch.setattr(quadrature.Point, "__init__", counted)
    net.head.register_forward_hook(lambda _, __, out: rows.append(len(out) * out.requires_grad))
    gc.disable()
    try:
        for steps in (63, 630):
            rows.clear()
            most.append(0)
            contributions(net, x[:1], steps=steps, rule=rule)
            assert sum(rows) == steps + 1
    finally:
        gc.enable()
    assert max(most) <= quadrature.SURVEY + 2 * 8 + 4


def test_each_target_is_the_scalar_that_it_names(net, x):
    end, start = net(x[:1])[0].detach(), net(0 * x[:1])[0].detach()
    order = end.argsort(descending=True)
    responses = net(torch.cat([x, -x, x / 2])).detach()
    mean, precision = responses.mean(0), torch.linalg.inv(responses.T.cov())
    formulas = {
        "top": lambda o: o[order[0]],
        "top3": lambda o: o[order[:3]].sum(),
        "probability": lambda o: o.softmax(0)[order[0]],
        "margin": lambda o: o[order[0]] - o[order[1]],
        "entropy": lambda o: torch.distributions.Categorical(logits=o).entropy(),
        "max": lambda o: o.max(),
        3: lambda o: o[3],
        surprisal(responses): lambda o: (o - mean) @ precision @ (o - mean) / 2,
    }
    for target, formula in formulas.items():
        result = contributions(net, x[:1], "blocks.2", target=target, steps=100, batch_size=64)
        assert result.change[0] == pytest.approx(float(formula(end) - formula(start)))
        assert result.completeness_error < 0.02


def test_the_cheap_rules_are_activation_times_gradient():
    model, inputs = nn.Sequential(*linear([[1], [2]], [[3, 4]])), torch.ones(1, 1)
    assert_allclose(contributions(model, inputs, "0", rule="gradient").net["0"], [[3, 8]])
    assert_allclose(contributions(model, inputs, "0", rule="normalised").net["0"], [[0.6, 1.6]])


def test_the_model_is_left_as_it_was_even_after_an_error(net, x):
    net.train().head.eval()
    net.stem.requires_grad_(False)
    before = {name: value.clone() for name, value in net.state_dict().items()}
    with torch.no_grad():
        contributions(net, x, steps=2)
    with pytest.raises(ComputationError, match="not finite"):
        contributions(net, x, target=lambda out: (out[:, 0] - 1e9).sqrt(), steps=2)
    assert net.blocks.training and not net.head.training and not net.stem.weight.requires_grad
    assert net.head.weight.requires_grad and net.head.weight.grad is None
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in net.modules())


def test_recurrent_layers_and_models_that_call_view():
    class Viewer(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.gru = nn.Conv2d(2, 3, 1), nn.GRU(4, 7, batch_first=True)

        def forward(self, x):
            return {"logits": self.gru(self.conv(x).view(len(x), -1).view(len(x), -1, 4))[0][:, -1]}

    torch.manual_seed(0)
    result = contributions(Viewer(), torch.randn(2, 2, 4, 4), ["conv", "gru"], steps=20)
    assert [values.shape for values in result.net.values()] == [(2, 3), (2, 7)]
    assert result.completeness_error < 0.01


@pytest.mark.parametrize(
    ("name", "sizes", "blocks", "widths"),
    [
        ("resnet18", {"channels": [8] * 4}, ["layer1.0", "layer1.1", "layer2.0"], [8, 8, 8]),
        ("vit_tiny_patch16_224", {"depth": 2, "embed_dim": 6, "img_size": 32}, ["blocks.0", "blocks.1"], [6, 6]),
        ("convnext_atto", {"dims": [8] * 4, "depths": [1] * 4}, ["stages.0.blocks.0", "stages.1.blocks.0"], [8, 8]),
        (
            "swin_tiny_patch4_window7_224",
            {"depths": [1, 1], "embed_dim": 6, "num_heads": [1, 1], "img_size": 32, "window_size": 4},
            ["layers.0.blocks.0", "layers.1.blocks.0"],
            [6, 12],
        ),
    ],
)
def test_blocks_and_their_channels_are_found(name, sizes, blocks, widths):
    import timm

    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=4, **sizes)
    assert default_layers(model)[: len(blocks)] == blocks
    result = contributions(model, torch.randn(1, 3, 32, 32), blocks, steps=2)
    assert [values.shape[1] for values in result.net.values()] == widths


def test_channels_follow_a_convolution_over_time_unless_given():
    model = nn.Sequential(nn.Conv1d(2, 5, 1), nn.ReLU(), nn.Flatten(), nn.Linear(25, 5))
    assert channel_axis(model, "1", (2, 5, 5)) == 1
    assert channel_axis(model, "1", (2, 5, 5), -1) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "block.1"}, "no layer 'block.1'.*blocks.1"),
        ({"layers": "blocks.0.relu"}, "more than once"),
        ({"layers": "blocks.0.relu#3"}, "not run"),
        ({"target": 5}, "from 0 to 4"),
        ({"target": [1, 2]}, "each of the 5 inputs"),
        ({"target": "top9"}, "needs 9 outputs"),
        ({"target": lambda out: out}, "one number per input"),
        ({"steps": 0}, "steps must"),
        ({"baseline": np.zeros(3)}, "shape of one input"),
        ({"inputs": torch.ones(2, 4, 7, 7)}, "fails on an input of shape"),
        ({"inputs": torch.ones(2, 3, 7, 7, dtype=torch.uint8)}, "pass floats"),
        ({"inputs": torch.full((2, 3, 7, 7), torch.nan)}, "NaN"),
        ({"inputs": []}, "no inputs"),
    ],
)
def test_bad_arguments_are_named(net, x, options, message):
    with pytest.raises(InputError, match=message):
        contributions(net, **({"inputs": x, "steps": 2} | options))


def test_an_input_at_the_baseline_has_no_gap(net, x):
    assert contributions(net, 0 * x[:1], steps=20).completeness_error == 0


def test_depth_statistics_have_their_closed_forms():
    positive = np.eye(4)[[0, 1, 2, 0, 1, 2]]
    flat = np.arange(1, 7.0)[:, None] * np.ones(4)
    result = Contributions({"a": 3 * positive}, {"a": -positive}, {"a": flat}, np.full(6, 2.5), np.zeros(6, int))
    assert depth_statistics(result)["a"] == pytest.approx(
        {"channels": 4, "completeness_error": 0.2, "sparsity": 1, "activation_sparsity": 0}
        | {"components": 2, "activation_components": 1, "sign_correlation": 1}
    )
    assert depth_statistics(result[:1])["a"]["components"] is None
