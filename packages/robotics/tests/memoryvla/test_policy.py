import json
import signal
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

from heptad.robotics import memoryvla
from heptad.robotics.demonstrations import Episode
from heptad.robotics.memoryvla import evaluate, evaluate_offline, load_policy, rollouts
from heptad.robotics.memoryvla.corpus import gather
from heptad.robotics.memoryvla.network import memory as banks
from heptad.robotics.memoryvla.network.consolidation import plan
from heptad.robotics.memoryvla.open_loop import predict_chunks
from heptad.shared.errors import InputError


def acted(policy, episode, seed=0, change=lambda image: image):
    policy.reset(seed)
    frames = zip(episode.images["image"], episode.state, strict=True)
    return np.array([policy.act(change(image), episode.instruction, state) for image, state in frames])


def opposite(flashes):
    """Two episodes that differ in their first image alone."""
    return flashes[1], next(e for e in flashes[1::12] if e.actions[-1, 0] != flashes[1].actions[-1, 0])


def test_a_cue_beyond_the_banks_length_decides_the_action_in_the_datas_units(learnt, flashes):
    for episode in opposite(flashes):
        actions = acted(learnt, episode)
        assert actions[-1, 0] == pytest.approx(episode.actions[-1, 0], abs=5)
        np.testing.assert_array_equal(actions[:, 1:], episode.actions[:, 1:])
    result = evaluate(learnt, "Flash-v0", 20, options={"wait": 6}, watch=1)
    assert (result.success_rate, result.mean_reward) == (1, 1)
    assert result.interval == pytest.approx((20 / (20 + 1.96**2), 1), abs=1e-3)
    assert [len(result.rollouts[0].retrieved["cognitive"][t][0]) for t in range(7)] == [0, 1, 2, 3, 3, 3, 3]


@pytest.mark.parametrize("options", [{"memory": "none"}, {"memory": "fifo"}, {"memory": "stack"}], ids=str)
def test_without_a_long_memory_the_cue_is_lost(tiny, flashes, options):
    policy = tiny(ensemble=1, **options)
    first, second = (acted(policy, episode)[:, 0] for episode in opposite(flashes))
    assert first[0] != second[0]
    assert first[-1] == second[-1]


@pytest.mark.parametrize("memory", ["merge", "fifo", "none", "stack", "gru"])
@pytest.mark.parametrize("stride", [1, 2])
def test_training_and_acting_share_one_clock(tiny, memory, stride):
    rng = np.random.default_rng(0)
    made = [Episode(rng.random((15, 16, 16, 3)), rng.random((15, 2)), "a", rng.random((15, 2))) for _ in range(2)]
    policy = tiny(made, memory=memory, stride=stride, use_state=True, ensemble=1, temperature=0, learning_rate=0.02)
    model, corpus = policy._model, gather(policy._model, made, 1)
    (batched,) = predict_chunks(model, policy._sampling, corpus, [1], 0)
    np.testing.assert_allclose(acted(policy, made[1]), batched.predicted[:, 0].repeat(stride, 0)[:15], atol=1e-5)
    with torch.no_grad():
        frames = np.array([[2, 6], [4, 14]])
        together, alone = corpus.fused(model, [0, 1], frames), corpus.fused(model, [1], frames[1:, 1:])
    torch.testing.assert_close([part[3:] for part in together], list(alone))


@pytest.mark.parametrize("memory", ["merge", "fifo"])
def test_a_long_episode_is_scored_in_blocks_and_as_it_would_be_whole(tiny, flashes, memory, monkeypatch):
    policy, rng = tiny(memory=memory), np.random.default_rng(0)
    long, sizes = Episode(rng.random((300, 16, 16, 3)), flashes[0].actions.repeat(75, 0)), []
    monkeypatch.setattr(banks, "plan", lambda tokens, *rest: sizes.append(tokens.shape[1]) or plan(tokens, *rest))
    found = evaluate_offline(policy, [long]).predicted
    assert max(sizes) <= banks.BLOCK + 3
    monkeypatch.setattr(banks, "MOST_CHOSEN", 300)
    np.testing.assert_allclose(found, evaluate_offline(policy, [long]).predicted, atol=1e-4)


def test_a_reset_makes_a_new_policy_and_a_saved_one_acts_alike(learnt, flashes, tmp_path):
    learnt.save(tmp_path / "policy")
    fresh = acted(load_policy(tmp_path / "policy"), flashes[0])
    acted(learnt, flashes[1])
    np.testing.assert_array_equal(acted(learnt, flashes[0]), fresh)
    assert not np.array_equal(acted(learnt, flashes[0], seed=1), fresh)
    assert learnt.chunk.shape == (2, 3)
    config = json.loads((tmp_path / "policy/config.json").read_text())
    config["design"]["width"] = 64
    (tmp_path / "policy/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="do not fit"):
        load_policy(tmp_path / "policy")


@pytest.mark.parametrize(
    "change",
    [
        Image.fromarray,
        lambda x: torch.tensor(x).permute(2, 0, 1)[None] / 255,
        lambda x: np.dstack([x, x[..., :1]]).astype(float),
        lambda x: {"wrist": 0 * x, "observation.images.image": x[::-1].copy()[::-1]},
    ],
)
def test_an_image_may_come_in_any_usual_form(learnt, flashes, change):
    np.testing.assert_array_equal(acted(learnt, flashes[0], change=change), acted(learnt, flashes[0]))


def test_every_weight_gets_a_gradient(tiny, flashes):
    two = [replace(e, images={"a": e.images["image"], "b": e.images["image"][:, ::-1]}) for e in flashes]
    model = tiny(two, use_state=True, grid=2, perceptual=64, shift=1, mix=1)._model
    p, c = gather(model, two[:4], 1).fused(model, range(4), np.tile(np.arange(4), (4, 1)))
    model.network.expert.loss(p, c, torch.rand(16, 2, 3), torch.ones(16, 2), 4).backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def test_episodes_side_by_side_end_as_they_do_alone(monkeypatch):
    policy, found = load_policy("shell-game"), []
    for count in (1, 3):
        monkeypatch.setattr(rollouts, "SIDE_BY_SIDE", count)
        found.append(evaluate(policy, "shell-game", 4, watch=4, seed=2).rollouts)
    for alone, beside in zip(*found, strict=True):
        assert (alone.success, alone.steps) == (beside.success, beside.steps)
        assert (alone.frames[-1] != beside.frames[-1]).mean() < 1e-3


def test_an_environment_that_only_renders_and_never_says_success(learnt):
    class Hidden(gymnasium.Wrapper):
        render_mode = "rgb_array"

        def reset(self, **options):
            return self.env.reset(**options) and np.zeros(2), {}

        def step(self, action):
            return np.zeros(2), *self.env.step(action)[1:4], {}

        def render(self):
            return self.unwrapped.look()["pixels"]

    result = evaluate(learnt, Hidden(gymnasium.make("Flash-v0")), 3)
    assert (result.success_rate, result.interval, result.mean_reward) == (None, None, 1)


def test_open_loop_errors_are_in_half_spans_of_whole_chunks(learnt, flashes):
    result = evaluate_offline(learnt, flashes, [0, 1])
    assert result.chunks == 3 + 4
    # The constant is left out, and the other two have the half spans 20 and 0.5.
    errors = (np.abs(result.predicted - result.recorded)[:-1, :, :2] / [20, 0.5]).mean()
    assert result.by_episode[0] == pytest.approx(errors, abs=1e-6)
    assert result.chunk_error < result.baselines["mean action"]


def test_a_fixed_number_of_updates_repeats_across_a_resume(tiny, tmp_path):
    def stop(fraction, remark):
        if remark != "reading" and fraction < 0.2:
            signal.raise_signal(signal.SIGINT)

    options = {"updates": 6, "optimizer": "soap"}
    assert tiny(out=tmp_path, on_progress=stop, **options).training["stopped"] == "interrupt"
    with pytest.raises(InputError, match="capacity"):
        tiny(out=tmp_path, resume=True, capacity=5, **options)
    resumed, whole = tiny(out=tmp_path, resume=True, **options), tiny(**options)
    torch.testing.assert_close(resumed._model.state_dict(), whole._model.state_dict(), rtol=0, atol=0)


def test_held_out_episodes_set_no_scale_and_no_word(tiny, flashes):
    odd = replace(flashes[0], actions=1000 * flashes[0].actions, instruction="Jump")
    policy = tiny([*flashes[:9], odd])
    assert policy.training["validation_episodes"] == [9]
    assert policy._model.scaling.actions.max() == 120
    with pytest.warns(UserWarning, match="no demonstration has the words jump"):
        policy.act(odd.images["image"][0], "GO, jump!")


def test_what_cannot_be_acted_on_gets_a_message(learnt, tiny, flashes, tmp_path):
    image = flashes[0].images["image"][0]
    picky = tiny([replace(flashes[0], instruction="Stay"), *flashes[:5]], use_state=True)
    learnt.reset()
    for call, message in [
        (lambda: learnt.act(image[0, 0]), "height × width × 3"),
        (lambda: learnt.act(image * np.nan), "from 0 to 255"),
        (lambda: learnt.act({"a": image, "b": image}), "needs the camera 'image'"),
        (lambda: [learnt.act(image, frame=5), learnt.act(image, frame=5)], "call reset"),
        (lambda: picky.act(image, "Stay"), "was given none"),
        (lambda: picky.act(image, "Stay", [1, 2, 3]), "2 finite numbers"),
        (lambda: picky.act(image, None, [1, 2]), "several instructions"),
        (lambda: evaluate(learnt, "reach"), "gives 3 numbers"),
        (lambda: evaluate(learnt, "Nothing-v0"), "cannot be made"),
        (lambda: evaluate_offline(picky, [replace(flashes[0], state=None)]), "0 state dimensions"),
        (lambda: tiny(flashes[:1]), "at least two episodes"),
        (lambda: tiny(episodes=[3, 40]), "episode 40"),
        (lambda: tiny(memory="lstm"), "choose merge"),
        (lambda: tiny([replace(e, actions=0 * e.actions) for e in flashes]), "never change"),
        (lambda: tiny(memory="gru", banks="perceptual"), "nothing is remembered"),
        (lambda: tiny(tune_vision=True), "with --vision"),
        (lambda: tiny(seed=2**70), "seed must be under"),
        (lambda: tiny("gone", updates=0), "updates must be"),
        (lambda: tiny("gone", preset="paper", heads=4, out=tmp_path), "does not fit a model folder"),
        (lambda: tiny(resume=True), "no checkpoint"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_the_public_names_are_these():
    names = "Evaluation Memory OfflineEvaluation Policy evaluate evaluate_offline load_policy train"
    assert [getattr(memoryvla, name).__name__ for name in memoryvla.__all__] == names.split()
