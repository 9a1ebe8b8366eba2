"""Matrix functions, the Karcher flow and the iterations, against SciPy, pyRiemann and closed forms."""

import numpy as np
import pytest
import scipy.linalg
import torch
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from torch.testing import assert_close

from heptad.neuro_eeg.rhop import RHOP, expm, invsqrtm, karcher_mean, logm, sqrtm, tangent_vectors
from heptad.neuro_eeg.rhop.iterations import damped_inverse, newton_schulz, sparse_inverse
from heptad.neuro_eeg.rhop.matrices import capable, trace

ORACLES = {
    logm: scipy.linalg.logm,
    expm: scipy.linalg.expm,
    sqrtm: scipy.linalg.sqrtm,
    invsqrtm: lambda a: np.linalg.inv(scipy.linalg.sqrtm(a)),
}


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def definite(count, size, seed=0):
    samples = normal(count, size, 3 * size, seed=seed)
    return samples @ samples.mT / (3 * size)


def with_eigenvalues(values):
    values = torch.as_tensor(values, dtype=torch.float64)
    vectors = torch.linalg.qr(normal(values.shape[-1], values.shape[-1])).Q
    return vectors * values[..., None, :] @ vectors.T


def value_and_gradient(function, matrices, weights):
    matrices = matrices.clone().requires_grad_()
    value = function(matrices)
    return value.detach(), torch.autograd.grad(value, matrices, weights.to(value.dtype))[0]


@pytest.mark.parametrize("function", ORACLES)
@pytest.mark.parametrize("gap", [0, 1e-12, 1e-7, 1e-4, 0.5])
def test_values_and_gradients_are_exact_at_equal_and_nearly_equal_eigenvalues(function, gap):
    matrix, weights = with_eigenvalues([0.3, 2, 2 + gap, 2 + 2 * gap]), definite(1, 4)[0] - 1
    # f([[A, E], [0, A]]) holds f(A), and beside it the derivative along E.
    a = matrix.numpy()
    block = torch.from_numpy(ORACLES[function](np.block([[a, weights.numpy()], [0 * a, a]])).real.copy())
    for kind, tolerance in ((torch.float64, 1e-10), (torch.float32, 2e-5)):
        value, gradient = value_and_gradient(function, matrix.to(kind), weights)
        assert_close(value.double(), block[:4, :4], atol=tolerance, rtol=tolerance)
        assert_close(gradient.double(), block[:4, 4:], atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("size", [1, 2, 5, 13])
def test_the_compiled_logarithm_equals_the_plain_one(size):
    matrices, weights = definite(70, size), normal(70, size, size)
    matrices[0] = torch.eye(size)
    matrices[1] = with_eigenvalues(np.resize([1, 1, 1 + 1e-13, 3], size))
    matrices[2] = with_eigenvalues(np.geomspace(1e-4, 1e2, size))
    matrices[3:5] *= torch.tensor([1e-30, 1e30], dtype=torch.float64)[:, None, None]
    assert "Small" in type(logm(matrices.clone().requires_grad_()).grad_fn).__name__
    compiled = value_and_gradient(logm, matrices, weights)
    plain = value_and_gradient(lambda m: torch.cat([logm(part) for part in m.split(10)]), matrices, weights)
    assert_close(compiled[0], plain[0], atol=1e-8, rtol=0)
    sizes = plain[1].abs().amax((1, 2), keepdim=True)
    assert_close(compiled[1] / sizes, plain[1] / sizes, atol=1e-8, rtol=0)


@pytest.mark.parametrize("count", [4, 70])
def test_a_singular_matrix_stays_finite_and_one_that_is_not_finite_spoils_only_itself(count):
    matrices = definite(count, 4)
    matrices[0], matrices[1, 0, 2], matrices[2, 1, 3] = 1, torch.nan, torch.inf
    for part in value_and_gradient(logm, matrices, normal(count, 4, 4)):
        assert part.isfinite().all((1, 2)).tolist() == [True, False, False] + [True] * (count - 3)


@pytest.mark.filterwarnings("ignore:Convergence not reached")
@pytest.mark.parametrize(("preset", "electrodes"), [("paper", 19), ("small", 3)])
def test_the_converged_mean_and_its_tangent_vectors_are_pyriemanns(preset, electrodes):
    matrices = RHOP(preset).gaussians(normal(1, electrodes, 4, 50))[0]
    expected = mean_riemann(matrices.numpy(), tol=1e-12, maxiter=500)
    mean = karcher_mean(matrices, 80)
    vectors = tangent_vectors(matrices, mean)
    np.testing.assert_allclose(mean, expected, atol=1e-6, rtol=0)
    np.testing.assert_allclose(vectors, tangent_space(matrices.numpy(), expected), atol=1e-6, rtol=0)
    distances = [distance_riemann(matrix, expected) for matrix in matrices.numpy()]
    np.testing.assert_allclose(vectors.norm(dim=1), distances, atol=1e-6, rtol=0)


@pytest.mark.filterwarnings("ignore:Convergence not reached")
def test_one_step_is_pyriemanns_first_and_has_determinant_one():
    matrices = RHOP().gaussians(normal(1, 3, 4, 20))[0]
    np.testing.assert_allclose(karcher_mean(matrices), mean_riemann(matrices.numpy(), maxiter=1), atol=1e-9)
    assert torch.det(karcher_mean(matrices)).item() == pytest.approx(1, abs=1e-9)
    assert torch.det(karcher_mean(matrices, 0)) > 2


def test_one_step_gives_the_geometric_mean_of_commuting_matrices():
    logarithms = normal(9, 5)
    assert_close(karcher_mean(with_eigenvalues(logarithms.exp())), with_eigenvalues(logarithms.mean(0).exp()))


@pytest.mark.parametrize("steps", [1, 3])
def test_the_mean_follows_a_congruence(steps):
    matrices, change = definite(9, 5), normal(5, 5, seed=1)
    assert_close(karcher_mean(change @ matrices @ change.T, steps), change @ karcher_mean(matrices, steps) @ change.T)


def test_newton_schulz_reaches_the_roots_and_seven_steps_cap_the_inverse():
    matrices = 7 * definite(3, 6)
    assert_close(newton_schulz(matrices, 20), sqrtm(matrices))
    assert_close(newton_schulz(matrices, 20, inverse=True), invsqrtm(matrices))
    assert_close(torch.linalg.eigvalsh(damped_inverse(with_eigenvalues([2, 0]))).tolist(), [0.5, 1.5**14 / 2])


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_newton_schulz_takes_as_many_steps_as_it_is_asked(steps):
    root, inverse = np.array([0.9, 0.09, 0.01]), np.ones(3)
    matrix = with_eigenvalues(4 * root)
    for _ in range(steps):
        root, inverse = np.array([root, inverse]) * (3 - root * inverse) / 2
    assert_close(newton_schulz(matrix, steps), with_eigenvalues(2 * root))
    assert_close(newton_schulz(matrix, steps, inverse=True), with_eigenvalues(inverse / 2))


@pytest.mark.parametrize("iterations", [0, 1, 5])
def test_isice_without_a_penalty_is_the_rescaled_inverse(iterations):
    matrices = definite(3, 6)
    inverse = torch.linalg.inv(matrices / trace(matrices))
    result = sparse_inverse(matrices, 0, iterations=iterations, invert=torch.linalg.inv)
    assert_close(result, inverse / trace(inverse).sqrt())


def test_a_larger_penalty_shrinks_isice_and_sets_more_entries_to_zero():
    results = torch.stack([sparse_inverse(definite(3, 6), sparsity) for sparsity in (0, 0.01, 0.1, 0.5)])
    assert (results.abs().sum((2, 3)).diff(dim=0) < 0).all()
    assert (results[-1] == 0).sum() > (results[1] == 0).sum() >= (results[0] == 0).sum()


def test_devices_without_float64_or_eigh_hand_that_work_to_the_cpu():
    places = [capable(torch.device(name)) for name in ("cpu", "cuda:1", "mps", "xla")]
    assert list(map(str, places)) == ["cpu", "cuda:1", "cpu", "cpu"]
