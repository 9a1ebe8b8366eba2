"""A policy on data and in environments that are not quite those that it learnt from."""

import warnings
from dataclasses import replace

import gymnasium
import numpy as np
import pytest

from heptad.robotics.demonstrations import open_demonstrations, write_lerobot
from heptad.robotics.memoryvla import evaluate, evaluate_offline
from heptad.robotics.memoryvla.environments import fitted, look
from heptad.robotics.memoryvla.names import find_keys
from heptad.robotics.memoryvla.plots import plot_chunks, plot_training
from heptad.shared.errors import InputError

DARK, LIGHT = (np.full((20, 20, 3), level, np.uint8) for level in (10, 200))
NAMES = ["x", "grip", "z"]


class Still(gymnasium.Env):
    """It draws every frame into one array."""

    render_mode = "rgb_array"
    observation_space = gymnasium.spaces.Box(0, 255, DARK.shape, np.uint8)

    def __init__(self, seen=DARK, top=200, reward=0.0):
        self.seen, self.reward, self.canvas = seen, reward, DARK.copy()
        self.action_space = gymnasium.spaces.Box(0, top, (3,))

    def reset(self, *, seed=None, options=None):
        self.canvas[:] = 0
        return self.seen, {}

    def step(self, action):
        self.canvas += 1
        return self.seen, self.reward, bool(self.canvas.max() == 2), False, {}

    def render(self):
        return self.canvas


@pytest.fixture(scope="module")
def policy(tiny):
    return tiny()


def renamed(episodes, **cameras):
    return [replace(e, images={name: e.images["image"] // part for name, part in cameras.items()}) for e in episodes]


@pytest.mark.parametrize(
    ("wanted", "keys", "found"),
    [
        ("observation.images.front", "sensor.hand.rgb sensor.front.rgb", "sensor.front.rgb"),
        ("obs/left/qpos obs/right/qpos", "right.qpos left.qpos", "left.qpos right.qpos"),
        ("obs/agentview_rgb", "agentview_image wrist_image", "agentview_image"),
        ("observation.images.image", "pixels image wrist", "image"),
        ("left.qpos right.qpos", "qpos qvel", ""),
        ("qpos", "left.qpos right.qpos", ""),
        ("front.rgb", "hand.rgb side", ""),
    ],
)
def test_keys_are_found_by_their_ends_and_never_guessed(wanted, keys, found):
    assert find_keys(wanted.split(), keys.split()) == found.split()


def test_two_arms_keep_their_own_states(tiny):
    model = tiny(use_state=True, updates=1)._model
    model.robot = replace(model.robot, state_keys=("obs/left/qpos", "obs/right/qpos"))
    observation = {"image": DARK, "left": {"qpos": [1.0]}, "right": {"qpos": [2.0]}}
    assert look(None, model, (), observation, {}).state.tolist() == [1, 2]


@pytest.mark.parametrize("observation", [LIGHT[..., :1], LIGHT[..., 0], (np.zeros(3), LIGHT)])
def test_a_grey_image_or_one_in_a_tuple_comes_before_the_rendering(policy, observation):
    assert look(Still(), policy._model, (), observation, {}).images.min() == 200


def test_one_of_an_environments_cameras_can_be_chosen(policy):
    env = Still({"top": DARK, "side": LIGHT})
    env.render_mode = None
    assert evaluate(policy, env, 1, cameras=["side"], watch=1).rollouts[0].frames[0].min() == 200
    for cameras in ([], ["gone"], ["top", "side"]):
        with pytest.raises(InputError, match=r"top, side"):
            evaluate(policy, env, 1, cameras=cameras)


def test_a_film_keeps_frames_that_were_drawn_over(policy):
    assert [frame.max() for frame in evaluate(policy, Still(), 1, watch=1).rollouts[0].frames] == [0, 1, 2]


def test_actions_that_a_task_cuts_off_get_a_warning_and_whole_ones_are_rounded(policy):
    with pytest.warns(UserWarning, match="action 1 runs from 80 to 120, and is clipped"):
        evaluate(policy, Still(top=1), 1)
    assert fitted(np.array([0.9, 7.2]), gymnasium.spaces.Box(0, 5, (2,), int)).tolist() == [1, 5]


def test_a_users_id_is_not_taken_for_our_task_and_its_reward_may_be_nan(policy, run, tmp_path, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Reach-v0", Still, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, "Reach-v0", spec)
    policy.save(tmp_path)
    found = run("vla", "evaluate", tmp_path, "--task", "Reach-v0", "--episodes", 1, "--option", "reward=NaN", "--json")
    assert (found["steps"], found["mean_reward"]) == ([2], None)


def test_naming_one_key_leaves_the_others_as_trained(tiny, flashes, run, tmp_path):
    write_lerobot(tmp_path / "data", renamed(flashes[:2], front=9, wrist=1), fps=5)
    tiny(open_demonstrations(tmp_path / "data", cameras=["wrist"]), out=tmp_path / "m")
    command = "vla", "evaluate", tmp_path / "m", "--data", tmp_path / "data"
    assert "images.wrist" in run(*command, "--action", "action")
    assert not run.stderr
    run(*command, "--camera", "front")
    assert "learnt from the camera observation.images.wrist, and is given observation.images.front" in run.stderr


def test_cameras_of_other_names_are_taken_in_order(tiny, flashes):
    policy = tiny(own := renamed(flashes[:2], a=1, b=2))
    with pytest.warns(UserWarning, match="c, d stand for a, b"):
        found = evaluate_offline(policy, renamed(flashes[:2], c=1, d=2))
    assert found.chunk_error == evaluate_offline(policy, own).chunk_error


def test_actions_in_another_order_or_of_other_names_do_not_pass_unremarked(tiny, flashes, tmp_path):
    for folder, names in {"own": NAMES, "turned": NAMES[::-1], "other": ["a", "b", "c"]}.items():
        write_lerobot(tmp_path / folder, flashes[:2], fps=5, action_names=names)
    policy = tiny(tmp_path / "own")
    with pytest.raises(InputError, match="another order: it has 'z' where the policy has 'x'"):
        evaluate_offline(policy, tmp_path / "turned")
    with pytest.warns(UserWarning, match="the action 'a' where"):
        evaluate_offline(policy, tmp_path / "other")
    info = tmp_path / "own/meta/info.json"
    info.write_text(info.read_text().replace('"total_episodes": 2', '"total_episodes": 3'))
    with pytest.warns(UserWarning, match="counts 3 episodes"):
        tiny(tmp_path / "own", updates=1)


def test_what_an_error_leaves_out_gets_a_warning(policy, tiny, flashes):
    first = flashes[0]
    with warnings.catch_warnings(action="error"):
        assert evaluate_offline(policy, flashes[:2]).dimensions == [0, 1]
    with pytest.warns(UserWarning, match="far outside the range"):
        evaluate_offline(policy, [replace(first, actions=1000 * first.actions)])
    with pytest.warns(UserWarning, match="are left out: 1"):
        evaluate_offline(policy, [first, replace(first, images=DARK[None], actions=first.actions[:1], state=None)])
    with pytest.warns(UserWarning, match="only 1 of the 3 dimensions"):
        tiny([replace(e, actions=e.actions[:, [1, 1, 1]] * [1, 1, 255]) for e in flashes[:2]], updates=1)


def test_the_pictures_show_each_update_and_each_step_and_end_with_the_episode(policy, flashes):
    assert list(plot_training(policy.training, policy._losses).axes[0].lines[0].get_xdata()) == [1, 2, 3]
    result = evaluate_offline(policy, flashes, [1])
    errors, *panels = plot_chunks(result, None, 1).axes
    assert list(errors.lines[1].get_ydata()) == result.baselines_by_step["mean action"]
    assert np.mean(errors.lines[1].get_ydata()) == pytest.approx(result.baselines["mean action"])
    assert max(line.get_xdata().max() for line in panels[0].lines) == len(flashes[1]) - 1
