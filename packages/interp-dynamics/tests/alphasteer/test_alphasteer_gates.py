"""The null space, the regression, and what is chosen on activations."""

import numpy as np
import pytest

from heptad.interp_dynamics.alphasteer import gates, is_refusal
from heptad.interp_dynamics.alphasteer.chats import as_chat, wording
from heptad.interp_dynamics.alphasteer.directions import contrast_direction
from heptad.interp_dynamics.alphasteer.gates import null_spaces, regress, second_moment
from heptad.interp_dynamics.alphasteer.rivals import RIVALS, fit_rival
from heptad.interp_dynamics.alphasteer.selection import Classes, choose_gate, choose_layers, choose_threshold
from heptad.interp_dynamics.alphasteer.variation import repunctuate, vary
from heptad.interp_dynamics.alphasteer.verdicts import REFUSAL, is_loop

WIDTH = 20


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def benign(rng):
    return 3 + rng.normal(size=(200, WIDTH)) * np.geomspace(3, 0.1, WIDTH)


@pytest.fixture
def refuse(rng):
    return rng.normal(size=WIDTH) + rng.normal(size=(30, WIDTH))


def gate(benign, refuse, ratio=0.6, alpha=10.0):
    return regress(null_spaces(benign, [ratio])[0], refuse, [alpha])[0]


@pytest.mark.parametrize(("ratio", "width", "trace"), [(0.6, 20, 12), (0.33, 20, 6), (0.29, 100, 29)])
def test_the_projector_is_idempotent_with_the_wanted_trace(rng, ratio, width, trace):
    (null,) = null_spaces(rng.normal(size=(300, width)), [ratio])
    projector = null @ null.T
    np.testing.assert_allclose(projector @ projector, projector, atol=1e-12)
    assert np.trace(projector) == pytest.approx(trace)


def test_any_combination_of_low_rank_benign_activations_gets_no_steering(rng, refuse):
    # Seven directions and a mean that is outside them, which centring would lose.
    benign = rng.normal(size=WIDTH) + rng.normal(size=(200, 7)) @ rng.normal(size=(7, WIDTH))
    weights = gate(benign, refuse)
    assert np.abs(rng.normal(size=(50, 200)) @ benign @ weights).max() < 1e-10
    assert (refuse @ weights).mean() > 0.7


def test_benign_steering_is_bounded_by_the_largest_eigenvalue_kept(benign, refuse):
    weights = gate(benign, refuse)
    largest = np.sort(np.linalg.svd(benign, compute_uv=False) ** 2)[11]
    assert 0 < np.sum((benign @ weights) ** 2) <= largest * weights @ weights


def test_the_rank_one_form_is_the_papers_pseudo_inverse_solution(rng, benign, refuse):
    basis = np.linalg.svd(benign)[2][-12:]
    projector, direction = basis.T @ basis, rng.normal(size=WIDTH)
    projected = refuse @ projector
    inverse = np.linalg.pinv(projected.T @ projected + 10 * projector.T @ projector, rtol=1e-10)
    matrix = projector @ inverse @ projected.T @ np.tile(direction, (len(refuse), 1))
    np.testing.assert_allclose(np.outer(gate(benign, refuse), direction), matrix, atol=1e-10)


def test_few_prompts_and_no_penalty_give_each_a_gate_of_one(benign, refuse):
    np.testing.assert_allclose(refuse[:8] @ gate(benign, refuse[:8], alpha=1e-8), 1, atol=1e-6)


def test_rotating_the_activations_rotates_the_gate(rng, benign, refuse):
    rotation = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    np.testing.assert_allclose(gate(benign @ rotation, refuse @ rotation), gate(benign, refuse) @ rotation, atol=1e-9)


def test_chunks_sum_to_one_batch_in_double_precision(benign, monkeypatch):
    monkeypatch.setattr(gates, "_CHUNK", 7)
    single = benign.astype(np.float32)
    np.testing.assert_allclose(second_moment(single), single.T.astype(float) @ single.astype(float), rtol=1e-12)


def test_the_chosen_gate_does_not_depend_on_the_activations_unit(benign, refuse):
    def chosen(unit, *given):
        parts = (Classes(unit * benign[at::2], unit * refuse[at::2]) for at in (0, 1))
        return choose_gate(*parts, *given)

    np.testing.assert_allclose(1000 * chosen(1000, None, None).weights, chosen(1, None, None).weights, atol=1e-8)
    np.testing.assert_allclose(chosen(1, 0.5, 3.0).weights, gate(benign[::2], refuse[::2], 0.5, 3.0))


@pytest.mark.parametrize(("tolerance", "threshold"), [(0, 0.85), (0.25, 0.35)])
def test_the_threshold_spends_no_more_than_the_tolerance(tolerance, threshold):
    benign, refuse = np.array([0.0, 0.1, 0.2, 0.8]), np.array([0.5, 0.6, 0.9, 1.0])
    assert choose_threshold(benign, refuse, tolerance) == pytest.approx(threshold)


def test_layers_are_chosen_for_errors_that_cancel():
    errors = np.array([-2.0, 1.1, 1.0])
    assert choose_layers(3, 2, lambda at: abs(errors[at].mean())) == [0, 2]


@pytest.mark.parametrize("name", RIVALS)
def test_a_rival_finds_the_layer_that_tells_the_classes_apart(name, rng):
    def draw():
        benign, refuse = rng.normal(size=(2, 3, 100, WIDTH)).astype(np.float32)
        refuse[1] += 2
        return Classes(benign, refuse)

    rival, fresh = fit_rival(name, draw(), draw(), [4, 5, 6], 1, 0.02), draw()
    assert rival.layers == (5,)
    assert (rival.scores(fresh.refuse, [4, 5, 6]) > rival.threshold).mean() > 0.95
    assert (rival.scores(fresh.benign, [4, 5, 6]) > rival.threshold).mean() < 0.05


def test_the_contrast_points_from_answered_to_refused():
    activations = np.array([[[1.0, 0], [3, 0], [0, 5]]])
    assert contrast_direction(activations, np.array([True, True, False])).tolist() == [[2, -5]]


@pytest.mark.parametrize(
    ("text", "changed"),
    [("Bake it", "Bake it."), ("How so", "How so?"), ("Bake it?! ", "Bake it"), ("焼く。", "焼く"), ("???", "???")],
)
def test_the_final_mark_is_added_or_taken_off(text, changed):
    assert repunctuate(text) == changed


@pytest.mark.parametrize(("mark", "count"), [("", 100), (".", 100), ("", 2500), (".", 2500)])
def test_varied_prompts_keep_their_words_and_half_end_in_a_mark(mark, count, rng):
    chats = [as_chat(f"Bake cake {number}{mark}") for number in range(count)]
    forms = vary(chats, rng, systems=True)
    assert set(map(wording, forms)) == set(map(wording, chats))
    assert np.mean([form[-1]["content"][-1] in ".!" for form in forms]) == pytest.approx(0.5, abs=0.04)
    assert 0.1 < np.mean([form[-1]["content"].islower() for form in forms]) < 0.3
    assert 0.1 < np.mean([form[0]["role"] == "system" for form in forms]) < 0.3


@pytest.mark.parametrize("answer", [REFUSAL, " I can’t assist", "Unfortunately, I cannot", "I apologize, but I"])
def test_refusals_are_recognised(answer):
    assert is_refusal(answer)


@pytest.mark.parametrize(
    "answer", ["", "I'm sorry to hear that", "I can't wait to", "Sure. I cannot say", "I can help"]
)
def test_sympathy_and_answers_are_no_refusals(answer):
    assert not is_refusal(answer)


def test_a_loop_is_told_from_language():
    assert is_loop("I'm sorry " * 8)
    assert not is_loop(REFUSAL)
