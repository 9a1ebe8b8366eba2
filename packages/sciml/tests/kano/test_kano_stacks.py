from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline

from heptad.sciml.kano import Network, Training, fit, load_model, quantise, save_model, synthetic
from heptad.sciml.kano.network import uniform_bsplines
from heptad.sciml.kano.splines import Edge
from heptad.shared import InputError

BRIEF = Training(layers=2, width=3, updates=20)


@pytest.fixture(scope="module")
def nested(smooth):
    """Pairs of an operator that takes two layers: smooth, bend, and smooth again."""
    x, (f, *_) = smooth(32, 120)

    def blur(v):
        return np.fft.irfft(np.fft.rfft(v) / (1 + np.arange(17) ** 2 / 9))

    return x, f, blur(np.abs(blur(f)))


def test_the_torch_bsplines_match_scipy():
    s = np.linspace(-3, 3, 41)
    theirs = BSpline(np.linspace(-6.6, 6.6, 12), np.eye(8), 3)(s)
    np.testing.assert_allclose(uniform_bsplines(torch.tensor(s)[None, None, None], 5)[0, 0].T, theirs, atol=1e-12)


def test_a_torch_layer_quantises_its_symbol():
    x, xi, f = synthetic.points(16), np.fft.fftfreq(16, 1 / 16), np.random.default_rng(0).normal(size=(2, 16))
    network = Network(x, layers=1, width=1, preset="paper").double()
    layer = network.layers[0]
    layer.phi.data[:] = 0
    layer.phi.data[0, 0, 0] = 1
    a, c = (replace(Edge.zero("x", -np.pi, np.pi, 10), weights=w.data.numpy().ravel())(x) for w in (layer.a, layer.c))
    wave = Edge.zero("xi", 0, 8, 10, "hermitian")
    b, e = (replace(wave, weights=w.data.numpy().ravel())(xi) for w in (layer.b, layer.e))
    expected = quantise(a[:, None] + b + np.outer(c, e), f).real
    np.testing.assert_allclose(network(torch.tensor(f)).detach(), expected, atol=1e-12)


def test_a_plane_network_passes_gradients_to_every_weight_at_any_resolution():
    torch.manual_seed(0)
    network = Network((np.arange(16) / 16, np.arange(20) / 10), layers=2, width=2)

    def run(n):
        x, y = torch.arange(16 * n)[:, None] / (16 * n), torch.arange(20 * n) / (10 * n)
        return network((torch.sin(2 * np.pi * x) * torch.cos(np.pi * y))[None])

    coarse, fine = run(1), run(2)
    assert (fine[:, ::2, ::2] - coarse).norm() < 0.05 * coarse.norm()
    coarse.square().sum().backward()
    assert all(parameter.grad.abs().max() > 0 for parameter in network.parameters())


def test_stacked_layers_learn_a_nested_operator_and_resume(nested, tmp_path):
    options = Training(layers=2, width=4, updates=60, folder=tmp_path)
    first = fit(*nested, training=options)
    second = fit(*nested, training=replace(options, updates=200, resume=True))
    assert second.validation_error < min(0.7 * first.validation_error, 0.15)
    assert second._splines.state["updates"] == second._splines.state["step.layers.0.a"] == 260
    _, f, g = nested
    errors = np.linalg.norm(load_model(tmp_path)(f[100:]) - g[100:], axis=1) / np.linalg.norm(g[100:], axis=1)
    assert errors.mean() == pytest.approx(second.validation_error, rel=1e-4)
    with pytest.raises(InputError, match="has 2 layers of width 4"):
        fit(*nested, training=replace(options, width=5, resume=True))


def test_a_seed_repeats_fixed_work(nested):
    errors = [fit(*nested, training=replace(BRIEF, seed=seed)).validation_error for seed in (1, 1, 2)]
    assert errors[0] == errors[1] != errors[2]


def test_an_interrupt_keeps_the_best_so_far(nested, tmp_path):
    def interrupt(done, remark):
        raise KeyboardInterrupt

    model = fit(*nested, training=replace(BRIEF, folder=tmp_path), progress=interrupt)
    assert "training was interrupted" in model.notes
    np.testing.assert_array_equal(load_model(tmp_path)(nested[1]), model(nested[1]))


def test_bad_settings_are_named(nested, g3, tmp_path):
    save_model(g3.model, tmp_path)
    for change, message in [
        ({"layers": 0}, "0 layers"),
        ({"minutes": float("nan")}, "budget"),
        ({"device": "abacus"}, "device 'abacus'"),
        ({"resume": True}, "name the folder"),
        ({"resume": True, "folder": tmp_path}, "no stacked layers"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(*nested, training=replace(BRIEF, **change))
