from dataclasses import astuple
from itertools import combinations, permutations

import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.metrics import silhouette_score

from heptad.interp_dynamics.input_dsa import Recording, compare, distances, fit
from heptad.interp_dynamics.input_dsa.maths.groups import group_test
from heptad.shared.errors import ComputationError, InputError


def pair(plant, seed, **sizes):
    made = plant(seed, **sizes)
    return made.A, made.B


def rotation(n, seed, sign=1):
    Q = ortho_group.rvs(n, random_state=seed)
    Q[0] *= sign * np.linalg.det(Q)
    return Q


def reach(A, B):
    powers = [np.linalg.matrix_power(M, i) for i in range(1, len(A)) for M in (A, A.T)]
    return np.hstack([B, *(power @ B for power in powers)])


@pytest.mark.parametrize("angular", [False, True])
@pytest.mark.parametrize("sign", [1, -1], ids=["turned", "reflected"])
@pytest.mark.parametrize(("states", "inputs"), [(2, 1), (6, 1), (6, 3), (20, 1), (20, 2)])
def test_a_rotated_copy_is_at_distance_zero(plant, states, inputs, sign, angular):
    for seed in range(5):
        (A, B), Q = pair(plant, seed, states=states, inputs=inputs), rotation(states, seed, sign)
        assert max(astuple(distances((A, B), (Q @ A @ Q.T, Q @ B), angular=angular))) < 1e-8


@pytest.mark.parametrize("inputs", [0, 1], ids=["no inputs", "half unreached"])
def test_states_that_no_input_reaches_are_aligned_too(plant, inputs):
    A, B = pair(plant, 0, states=8, inputs=inputs)
    A[:4, 4:] = A[4:, :4] = B[4:] = 0
    Q = rotation(8, 1)
    assert distances((A, B), (Q @ A @ Q.T, Q @ B)).state < 1e-8


def test_the_joint_distance_is_a_metric_and_the_least_over_rotations(plant):
    systems = [pair(plant, seed, states=3, inputs=2) for seed in range(5)]
    d = np.array([[distances(a, b).joint for b in systems] for a in systems])
    np.testing.assert_allclose(d, d.T, atol=1e-10)
    assert all(d[i, k] <= d[i, j] + d[j, k] for i, j, k in permutations(range(5), 3))
    K1, K2 = reach(*systems[0]), reach(*systems[1])
    tried = np.linalg.norm(ortho_group.rvs(3, size=3000, random_state=0) @ K1 - K2, axis=(1, 2))
    assert d[0, 1] <= tried.min() < 1.05 * d[0, 1]


def test_doubling_b_moves_only_the_input_distances(plant):
    A, B = pair(plant, 0, inputs=2)
    found = distances((A, B), (A, 2 * B))
    assert max(found.state, found.separate_state) < 1e-10
    np.testing.assert_allclose([found.input, found.separate_input], np.linalg.norm(B))
    assert distances((A, B), (A, 2 * B), angular=True).input < 1e-10


def test_scores_with_closed_forms():
    found = distances((np.diag([0.9, 0.1]), [3, 0]), (np.diag([0.5, 0.6]), [0, 1]))
    assert found.separate_state == pytest.approx(np.sqrt((0.3**2 + 0.4**2) / 2))
    assert (found.state, found.input, found.separate_input) == pytest.approx((0.5, 2, 2))
    assert distances(([[0.5]], [1]), (np.diag([0.5, 0.2]), [1, 0])).state == pytest.approx(0.2)


def test_state_and_input_distances_equal_the_authors(plant):
    from DSA.simdist_controllability import ControllabilitySimilarityTransformDist

    (A1, B1), (A2, B2) = (pair(plant, seed, inputs=2) for seed in (0, 1))
    peer = ControllabilitySimilarityTransformDist(
        compare="joint", score_method="euclidean", return_distance_components=True
    )
    found = distances((A1, B1), (A2, B2))
    assert (found.state, found.input) == pytest.approx(peer.fit_score(A1, A2, B1, B2)[1:], rel=1e-6)


@pytest.mark.parametrize("inputs", [2, 3, 5])
def test_alignment_undoes_a_rotation_of_the_inputs(plant, inputs):
    for seed in range(5):
        (A, B), Q, R = pair(plant, seed, inputs=inputs), rotation(6, seed), rotation(inputs, seed + 9, (-1) ** seed)
        other = Q @ A @ Q.T, Q @ B @ R
        assert distances((A, B), other).joint > 0.01
        assert max(astuple(distances((A, B), other, align_inputs=True))) < 1e-6


def test_inputs_are_matched_by_name(plant):
    data = plant(inputs=2).run(noise=0.1)
    first, second = (
        fit(Recording(data.outputs, data.inputs[0][:, ::k], input_names="ab"[::k]), window=4, rank=4) for k in (1, -1)
    )
    assert distances(first, second).joint < 1e-8


@pytest.mark.parametrize("method", ["subspace", "dmdc", "dmd"])
def test_order_of_trials_rotation_of_outputs_and_repetition_change_nothing(plant, method):
    data = plant(seen=3).run(range(60, 160, 10), noise=0.2)
    turned = Recording([y @ rotation(3, 0) for y in data.outputs], data.inputs)
    twice = Recording(2 * data.outputs, 2 * data.inputs)
    other = plant(1, seen=3).run(noise=0.2)
    result = compare([data, data.select(slice(None, None, -1)), turned, twice, other], method=method)
    assert len(result.matrices) == (2 if method == "dmd" else 5)
    for matrix in result.matrices.values():
        assert matrix[:4, :4].max() < 1e-7
        assert matrix[4, :4].min() > 1e-3


def test_the_noise_floor_is_on_the_scale_of_repeats_and_groups_are_found(plant):
    recordings = [plant(kind, states=3).run((1500,), noise=0.1, seed=k) for kind in (0, 1) for k in range(5)]
    result = compare(recordings, groups="aaaaabbbbb")
    test, floor = result.tests["joint"], np.median(result.noise_floor["joint"])
    assert 0.3 * floor < np.mean(list(test.within.values())) < 1.5 * floor < 0.3 * test.between
    assert test.p == pytest.approx(2 / 252, abs=0.004)


def test_the_permutation_test_matches_full_enumeration():
    points = np.random.default_rng(0).standard_normal((8, 2)) * np.repeat([0.5, 1.5], 4)[:, None]
    d, labels = np.linalg.norm(points[:, None] - points, axis=2), list("aaaabbbb")
    splits = [(list(a), sorted({*range(8)} - {*a})) for a in combinations(range(8), 4)]
    means = np.array([[d[np.ix_(part, part)].sum() / 12 for part in split] for split in splits])
    total, spread = means.sum(1), np.ptp(means, axis=1)
    test = group_test(d, labels)
    assert test.p == pytest.approx((total <= total[0] + 1e-12).mean(), abs=0.02)
    assert test.p_spread == pytest.approx((spread >= spread[0] - 1e-12).mean(), abs=0.02)
    assert test.silhouette == pytest.approx(silhouette_score(d, labels, metric="precomputed"))
    assert (test.within["b"], test.between) == pytest.approx((means[0, 1], d[:4, 4:].mean()))


def test_several_jobs_give_the_same_matrices(plant):
    recordings = [plant(seed).run(noise=0.1) for seed in range(4)]
    alone, spread = compare(recordings), compare(recordings, jobs=2)
    np.testing.assert_allclose(spread.joint, alone.joint, atol=1e-9)
    assert spread.noise_floor["state"] == pytest.approx(alone.noise_floor["state"])


def test_unlike_recordings_are_compared_with_a_warning(plant):
    first, second = plant().run(noise=0.1), plant(1, seen=4, inputs=2).run(noise=0.1)
    first.interval, second.interval = 0.01, 0.02
    result = compare([first, second])
    assert result.inputs_aligned
    assert all(words in " ".join(result.warnings) for words in ("number of inputs", "time steps range"))


def test_what_cannot_be_compared_gets_a_message(plant):
    A, B = pair(plant, 0)
    for other, message in [((A, B[:3]), "n × n"), ((A * np.nan, B), "finite"), ((A, B[:, :0]), "one without")]:
        with pytest.raises(InputError, match=message):
            distances((A, B), other)
    with pytest.raises(ComputationError, match="overflow"):
        distances((A, B), (1e80 * A, B))
    data = plant().run()
    for count, groups, message in [(1, None, "at least two"), (3, "ab", "2 group labels"), (2, "ab", "two groups")]:
        with pytest.raises(InputError, match=message):
            compare([data] * count, groups=groups)
