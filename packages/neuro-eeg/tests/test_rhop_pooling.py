"""The descriptor: its parts, its invariances, its gradients, and what it refuses."""

import numpy as np
import pytest
import scipy.linalg
import torch
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from torch.testing import assert_close

from heptad.neuro_eeg.rhop import ISICE, ISQRT, RHOP
from heptad.neuro_eeg.rhop.gaussians import embed_gaussian, quotient_gaussian, riemannian_gaussian
from heptad.neuro_eeg.rhop.pooling import average_down
from heptad.shared import InputError

VARIANTS = [
    RHOP(),
    RHOP("small"),
    RHOP("small", scale_invariant=True),
    RHOP("small", correlation=False),
    RHOP("small", riemannian=False),
    RHOP("small", sparse=False),
    RHOP("small", karcher_steps=3),
    ISQRT(),
    ISICE(),
]
each_variant = pytest.mark.parametrize("pooling", VARIANTS, ids=range(len(VARIANTS)))


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def written_out(tokens, k=3):
    """The five equations for one trial, in NumPy and pyRiemann."""

    def embed(c, mean):
        m = np.tile(mean[:, None], k)
        return np.linalg.det(c) ** (-1 / (len(c) + k)) * np.block([[c + m @ m.T, m], [m.T, np.eye(k)]])

    def invert(a):
        u, z = a / np.trace(a), np.eye(len(a))
        for _ in range(7):
            w = (3 * np.eye(len(a)) - z @ u) / 2
            u, z = u @ w, w @ z
        return z @ z / np.trace(a)

    matrices = []
    for x in tokens.transpose(2, 1, 0):
        c = np.cov(x) + 1e-3 * np.eye(len(x))
        matrices.append(embed(c / np.sqrt(np.outer(np.diag(c), np.diag(c))), x.mean(1)))
    mean = mean_riemann(np.array(matrices), maxiter=1)
    v = tangent_space(np.array(matrices), mean)
    g = embed(v.T @ v / (len(v) - 1) + 1e-3 * np.eye(v.shape[1]), tangent_space(mean[None], np.eye(len(mean)))[0])
    c = g / np.trace(g)
    s = invert(c)
    for step in 1 - np.arange(5) / 4:
        r = c - invert(s)
        s = np.maximum(0, np.maximum(s, 0) - step * (r + 0.01)) - np.maximum(0, np.maximum(-s, 0) - step * (0.01 - r))
    return (s / np.sqrt(np.trace(s)))[np.triu_indices(len(s))]


@pytest.mark.filterwarnings("ignore:Convergence not reached")
@pytest.mark.parametrize(("preset", "k", "electrodes"), [("paper", 3, 8), ("small", 1, 3)])
def test_the_descriptor_follows_the_equations_in_both_precisions(preset, k, electrodes):
    tokens = normal(2, electrodes, 4, 30) + 0.5
    expected = np.array([written_out(trial, k) for trial in tokens.numpy()])
    np.testing.assert_allclose(RHOP(preset)(tokens), expected, atol=1e-8)
    np.testing.assert_allclose(RHOP(preset)(tokens.float()), expected, atol=1e-4)


@pytest.mark.parametrize(("preset", "segments", "count"), [("paper", 4, 496), ("paper", 10, 4465), ("small", 9, 136)])
def test_descriptors_have_the_published_lengths(preset, segments, count):
    tokens = normal(1, 3, segments, 5)
    assert RHOP(preset)(tokens).shape == (1, count) == (1, RHOP(preset).features(tokens))


def test_gaussians_become_definite_matrices_of_determinant_one_that_hold_the_correlation():
    tokens = normal(2, 3, 4, 12)
    matrices = RHOP().gaussians(tokens)
    for each in (matrices, RHOP().descriptor(tokens)):
        assert_close(each, each.mT)
        assert torch.linalg.eigvalsh(each).min() > 0
        assert torch.logdet(each).abs().max() < 1e-8
    scalar, side = matrices[..., -1:, -1:], matrices[..., :4, 4:]
    complement = matrices[..., :4, :4] - side @ torch.linalg.inv(matrices[..., 4:, 4:]) @ side.mT
    assert_close(complement / scalar, quotient_gaussian(tokens.permute(0, 3, 1, 2))[0])


def test_the_correlation_ignores_gains_and_the_matrix_does_so_only_at_mean_zero():
    samples, gains = normal(9, 4), torch.tensor([0.5, 1, 2, 30])
    np.testing.assert_allclose(quotient_gaussian(samples * gains, 0)[0], np.corrcoef(samples.T), atol=1e-12)

    def change(x):
        plain, gained = (embed_gaussian(*quotient_gaussian(each, 0), 3) for each in (x, x * gains))
        return (plain - gained).abs().max()

    assert change(samples - samples.mean(0)) < 1e-10 < 1 < change(samples)


def test_the_scale_invariant_descriptor_ignores_a_gain_for_each_segment_and_coordinate():
    tokens, gains = normal(2, 3, 4, 12), normal(2, 1, 4, 12, seed=1).exp()
    assert_close(RHOP(scale_invariant=True)(tokens * gains), RHOP(scale_invariant=True)(tokens))
    assert (RHOP()(tokens * gains) - RHOP()(tokens)).abs().max() > 0.01


@pytest.mark.parametrize("pooling", VARIANTS[:7], ids=range(7))
def test_the_order_of_segments_matters_and_that_of_electrodes_and_coordinates_does_not(pooling):
    tokens = normal(2, 5, 4, 12)
    assert_close(pooling(tokens[:, [3, 0, 4, 1, 2]].roll(5, 3)), pooling(tokens))
    assert (pooling(tokens.roll(1, 2)) - pooling(tokens)).abs().max() > 0.01


def test_classes_that_differ_only_in_the_correlation_of_two_segments_are_told_apart():
    tokens, signs = normal(80, 3, 4, 64).float(), torch.tensor([1.0, -1]).repeat(40)
    tokens[:, :, 1] = 0.5 * signs[:, None, None] * tokens[:, :, 0] + 0.75**0.5 * tokens[:, :, 1]
    described = RHOP("small")(tokens)
    described = (described - described.mean(0)) / described.std(0).clamp(min=1e-9)
    assert ((described[40:] @ (signs[:40] @ described[:40])).sign() == signs[40:]).float().mean() > 0.9


def test_each_switch_changes_the_descriptor():
    results = torch.cat([pooling(normal(1, 5, 4, 12)) for pooling in VARIANTS[1:7]])
    assert torch.pdist(results).min() > 1e-3


@pytest.mark.parametrize("k", [1, 3, 4])
def test_copies_of_the_mean_add_no_rank_to_the_tangent_covariance(k):
    covariance, _ = riemannian_gaussian(RHOP(k=k).gaussians(normal(1, 9, 4, 60))[0], ridge=0)
    assert torch.linalg.matrix_rank(covariance, atol=1e-10) == 15 - (k == 1)


@pytest.mark.parametrize(
    ("pooling", "width"), [(RHOP(), 4), (RHOP(), 64), (RHOP(karcher_steps=2, scale_invariant=True), 4), (ISICE(), 4)]
)
def test_gradcheck_passes_at_k_3(pooling, width):
    tokens = normal(1, 3, 2, width).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: pooling(x)[:, ::5], tokens, fast_mode=width > 4)


def test_float32_gradients_at_k_3_are_those_of_float64():
    gradients = []
    for kind in (torch.float64, torch.float32):
        tokens = normal(2, 3, 4, 30).to(kind).requires_grad_()
        gradients += torch.autograd.grad(RHOP()(tokens), tokens, normal(2, 496).to(kind))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


@each_variant
def test_constant_huge_and_tiny_tokens_give_finite_values_and_gradients(pooling):
    noise = normal(3, 4, 16).float()
    cases = [0 * noise, 0 * noise + 3, noise[:1].expand(3, -1, -1), noise[..., :1].expand(-1, -1, 16)]
    tokens = torch.stack([*cases, 1e-12 * noise, 1e4 * noise, noise + 1e3]).requires_grad_()
    pooled = pooling(tokens)
    pooled.backward(normal(*pooled.shape).float())
    assert pooled.isfinite().all(1).tolist() == tokens.grad.isfinite().flatten(1).all(1).tolist() == [True] * 7


@each_variant
def test_a_trial_does_not_depend_on_its_batch(pooling):
    tokens = normal(6, 3, 4, 12)
    tokens[4] *= 100
    tokens[5, 0, 0, 0] = torch.nan
    assert_close(pooling(tokens)[2:3], pooling(tokens[2:3]))
    assert pooling(tokens)[5].isnan().all()
    assert pooling(tokens[:0]).shape == (0, pooling.features(tokens))


def test_half_precision_and_autocast_are_pooled_in_full_precision():
    tokens = normal(2, 3, 9, 12).bfloat16()
    for pooling in (RHOP("small"), ISICE()):
        with torch.autocast("cpu"):
            pooled = pooling(tokens)
        assert_close(pooled, pooling(tokens.float()))


def test_the_rivals_reach_the_root_and_the_inverse_of_the_tokens_covariance():
    tokens = normal(1, 5, 6, 4)
    covariance, places = np.cov(tokens.flatten(0, 2).T), np.triu_indices(4)
    inverse = np.linalg.inv(covariance / np.trace(covariance))
    np.testing.assert_allclose(ISQRT(newton_steps=20)(tokens)[0], scipy.linalg.sqrtm(covariance)[places], atol=1e-7)
    np.testing.assert_allclose(ISICE(sparsity=0)(tokens)[0], inverse[places] / np.trace(inverse) ** 0.5, atol=1e-4)
    assert_close(ISQRT(width=2)(tokens), ISQRT()(tokens.unflatten(3, (2, 2)).mean(4)))


def test_neighbouring_segments_are_averaged_and_none_is_dropped():
    assert average_down(torch.arange(7.0).reshape(1, 1, 7, 1), 2, 4).flatten().tolist() == [0.5, 2.5, 4.5, 6]


@pytest.mark.parametrize(
    ("pooling", "shape", "message"),
    [
        (RHOP(), (2, 1, 4, 8), "one electrode has none"),
        (RHOP(), (2, 3, 4, 1), "width must be 2"),
        (RHOP(), (2, 12, 8), "token_grid"),
        (RHOP(segments=None), (2, 3, 10_000, 8), "lower the pooling's segments"),
        (ISQRT(), (2, 1, 1, 8), "one token has none"),
        (ISICE(), (2, 3, 4, 100_000), "5,000,050,000 features"),
    ],
)
def test_tokens_that_cannot_be_pooled_are_refused_with_the_reason(pooling, shape, message):
    with pytest.raises(InputError, match=message):
        pooling(torch.zeros(()).expand(shape))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "big"}, "no preset 'big'"),
        ({"kk": 1}, "no option 'kk'.*karcher_steps"),
        ({"k": 0}, "k must be a whole number"),
        ({"k": None}, "k must be a whole number"),
        ({"segments": 2.5}, "segments must be a whole number"),
        ({"ridge": float("nan")}, "ridge must be a number"),
        ({"sparse": "no"}, "true or false"),
        ({"scale_invariant": True, "correlation": False}, "needs correlation"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        RHOP(**options)
