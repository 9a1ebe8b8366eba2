import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from heptad.robotics import tasks
from heptad.robotics.tasks import demonstrate, make_task
from heptad.robotics.tasks.camera import EYE, FOCUS, HALF_VIEW
from heptad.robotics.tasks.recording import episode_seed
from heptad.shared.errors import ComputationError, InputError

NAMES = ["shell-game", "buttons", "put-back", "reach"]


def play(env, seed, choose=None):
    """Return whether the episode was won, and its images."""
    images = [env.reset(seed=seed)[0]["image"]]
    while True:
        observation, reward, ended, late, info = env.step(choose(env) if choose else env.expert())
        images.append(observation["image"])
        if ended or late:
            assert reward == info["is_success"]
            return info["is_success"], np.array(images)


def misled(**false):
    """An expert that believes in another hidden state."""

    def choose(env):
        true = {name: getattr(env, name) for name in false}
        vars(env).update({name: change(true[name]) for name, change in false.items()})
        action = env.expert()
        vars(env).update(true)
        return action

    return choose


@pytest.mark.parametrize("name", NAMES)
def test_the_expert_wins_an_idle_hand_loses_and_a_seed_repeats(name):
    env = make_task(name, size=16)
    played = [play(env, seed) for seed in range(12)]
    assert all(won for won, _ in played)
    assert len({len(images) for _, images in played}) > 2
    np.testing.assert_array_equal(play(env, 3)[1], played[3][1])
    assert not play(env, 0, lambda env: env.go_home())[0]


@pytest.mark.parametrize("name", NAMES)
def test_gymnasium_accepts_the_task(name):
    with warnings.catch_warnings():
        # It would like actions from −1 to 1, and ours are in metres.
        warnings.filterwarnings("ignore", ".*symmetric and normalized")
        check_env(gymnasium.make(f"heptad/{name}-v0", size=16, render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize(
    ("name", "false"),
    [
        ("shell-game", {"answer": lambda k: (k + 1) % 3}),
        ("shell-game", {"lights_at": lambda _: 0}),
        ("reach", {"answer": lambda k: (k + 1) % 3}),
        ("buttons", {"order": lambda order: order[1:] or order}),
        ("buttons", {"lights_at": lambda _: 0}),
        ("put-back", {"origin": lambda place: place + np.array([0.055, 0])}),
    ],
)
def test_a_wrong_or_early_choice_loses(name, false):
    env = make_task(name, size=16, wait=6)
    assert not any(play(env, seed, misled(**false))[0] for seed in range(4))


def test_the_ball_is_seen_at_first_and_leaves_no_trace():
    env = make_task("shell-game")
    for seed in range(6):
        _, images = play(env, seed)
        red = ((images[..., 0] > 100) & (images[..., 1] < 50) & (images[..., 2] < 50)).sum((1, 2))
        assert red[0] > 12
        assert not red[env.shown + 1 :].any()


def test_buttons_spring_back():
    env = make_task("buttons", wait=2)
    _, images = play(env, 0, lambda env: env.expert() if len(env.order) == 3 else env.go_home())
    assert len(env.order) == 2
    # The hand and the lamp are in the top third.
    np.testing.assert_array_equal(images[-1, 22:], images[0, 22:])


def test_the_block_is_lifted_by_friction_alone():
    def heights(env):
        seen = []
        play(env, 0, lambda env: seen.append(env.block[2]) or env.expert())
        return max(seen)

    env = make_task("put-back", size=16)
    assert heights(env) > 0.07
    env.model.geom_friction[:] = 1e-4
    assert heights(env) < 0.035


def test_a_thing_appears_where_a_pinhole_camera_puts_it():
    env = make_task("put-back", size=128)
    image = env.reset(seed=1)[0]["image"]
    forward = (FOCUS - EYE) / np.linalg.norm(FOCUS - EYE)
    ray = (env.block - EYE) / ((env.block - EYE) @ forward)
    wanted = 64 * (1 + np.array([-ray @ np.cross([1, 0, 0], forward), ray[0]]) / HALF_VIEW) - 0.5
    np.testing.assert_allclose(np.argwhere(image[..., 0] > 4.0 * image[..., 1]).mean(0), wanted, atol=1)


def test_demonstrations_hold_clean_actions_and_never_an_evaluated_layout():
    episodes = list(demonstrate("shell-game", 3, wait=20, size=16))
    assert all(len(np.unique(e.actions[:20], axis=0)) == 1 and e.state[3:20, 0].std() > 0.002 for e in episodes)
    seeds = [
        episode_seed(purpose, seed, k) for purpose in ("record", "evaluate") for seed in range(3) for k in range(3)
    ]
    assert len(set(seeds)) == len(seeds)


def test_bad_arguments_get_a_message():
    for call, message in [
        (lambda: make_task("cups"), "choose shell-game"),
        (lambda: make_task("reach", wait=(5, 2)), "least first"),
        (lambda: make_task("reach", size=4), "16 to 1024"),
        (lambda: make_task("reach").step([0, 0, np.nan, 0]), "four finite"),
        (lambda: demonstrate("reach", 0), "at least 1"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(ComputationError, match="less noise"):
        list(demonstrate("buttons", 1, noise=5, size=16))
    assert tasks.__all__ == ["demonstrate", "make_task"]
