import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heptad.robotics.memoryvla.acting import ensembled
from heptad.robotics.memoryvla.design import Design
from heptad.robotics.memoryvla.network.diffusion import SIGNAL, ddim, noised, sampling_levels
from heptad.robotics.memoryvla.network.expert import Expert
from heptad.robotics.memoryvla.scaling import Scaling, chunks_of


@pytest.fixture
def expert():
    made = Expert(Design(perceptual=16, width=16, chunk=3), 8, 2)
    torch.nn.init.normal_(made.out.weight, std=0.1)
    return made


def test_the_schedule_is_the_cosine():
    curve = np.cos((np.arange(100) / 100 + 0.008) / 1.008 * np.pi / 2) ** 2
    np.testing.assert_allclose(SIGNAL[:99], curve[1:] / curve[0])
    assert sampling_levels(10, "noise") == list(range(90, -1, -10))


@pytest.mark.parametrize("prediction", ["noise", "action"])
@pytest.mark.parametrize("steps", [1, 10])
def test_ddim_with_the_exact_noise_keeps_that_noise_and_ends_at_the_point(prediction, steps):
    point, levels, implied = torch.rand(4, 3).double() * 2 - 1, sampling_levels(steps, prediction), []

    def exact(x, step):
        signal = SIGNAL[levels[step]]
        implied.append((x - signal**0.5 * point) / (1 - signal) ** 0.5)
        again, target = noised(point, implied[-1], torch.tensor(levels[step]), prediction)
        torch.testing.assert_close(again, x)
        return target

    torch.testing.assert_close(ddim(exact, torch.randn_like(point), levels, prediction), point)
    torch.testing.assert_close(implied[-1], implied[0])


@torch.no_grad()
def test_guidance_is_a_line_from_the_null_through_the_condition(expert):
    p, c, noise = torch.randn(5, 4, 16), torch.randn(5, 1, 8), torch.randn(5, 1, 3, 2)
    null, plain, guided = (expert.sample(p, c, noise, 1, guidance) for guidance in (0, 1, 1.5))
    torch.testing.assert_close(null, expert.sample(p, expert.null.expand_as(c), noise, 1, 1))
    torch.testing.assert_close(guided, null + 1.5 * (plain - null))
    torch.testing.assert_close(expert.sample(p, c, noise, 10, 1 + 1e-9), expert.sample(p, c, noise, 10, 1))
    assert not torch.allclose(null, plain)


def test_padding_adds_no_loss(expert):
    actions, real = chunks_of(np.arange(10, dtype=np.float32).reshape(5, 2) / 10, np.array([0, 2]), 3, 2)
    assert real.tolist() == [[True] * 3, [True, True, False]]
    outputs = []
    expert.out.register_forward_hook(lambda _, __, output: outputs.append(output))
    loss = expert.loss(torch.randn(2, 4, 16), torch.randn(2, 1, 8), torch.tensor(actions), torch.tensor(real), 4)
    assert (torch.autograd.grad(loss, outputs)[0].abs().sum((1, 3)) > 0).tolist() == real.tolist()


def test_the_losses_of_shares_add_up_to_the_batch(expert):
    p, c, actions = torch.randn(5, 4, 16), torch.randn(5, 1, 8), torch.randn(5, 3, 2)
    real = torch.arange(3) < torch.tensor([[1], [1], [3], [3], [2]])

    def loss(share):
        return expert.loss(p[share], c[share], actions, real, 4, share, torch.Generator().manual_seed(0))

    torch.testing.assert_close(0.4 * loss(slice(2)) + 0.6 * loss(slice(2, 5)), loss(slice(5)))


def test_two_ways_round_an_obstacle_are_both_drawn_and_never_their_mean():
    expert = Expert(Design(perceptual=16, width=32, chunk=1, depth=1), 8, 1)
    optimizer, p, c = torch.optim.Adam(expert.parameters(), 5e-3), torch.zeros(64, 1, 16), torch.zeros(64, 1, 8)
    for _ in range(200):
        optimizer.zero_grad()
        expert.loss(p, c, torch.arange(64.0).view(64, 1, 1) % 2 * 2 - 1, torch.ones(64, 1), 2).backward()
        optimizer.step()
    drawn = expert.sample(p[:1], c[:1], torch.randn(1, 300, 1, 1), 10, 1)
    assert 0.3 < (drawn > 0).float().mean() < 0.7
    assert (drawn.abs() < 0.5).float().mean() < 0.1


@given(st.integers(-4, 4), st.integers(-100, 100), st.booleans())
def test_scaling_round_trips(power, offset, with_state):
    rng = np.random.default_rng(0)
    walk = (rng.standard_normal(500).cumsum() + offset) * 10.0**power
    rare = np.r_[np.zeros(498), 1, 2]
    actions = np.column_stack([walk, np.full(500, offset), rng.choice([0, 255], 500), rare]).astype(np.float32)
    state = np.roll(actions, 1, 0) + np.array([0, 0, 0, 9]) if with_state else actions[:, :0]
    scaling = Scaling.of([actions], [state], 2, 1)
    assert scaling.relative.tolist() == [with_state, False, False, False]
    chunks, _ = chunks_of(actions, np.arange(500), 2, 1)
    scaled = scaling.encode(chunks, state)
    inside, back = np.abs(scaled[..., 0]) < 1, scaling.decode(scaled, state)
    assert 0.96 < inside.mean() < 0.995
    np.testing.assert_allclose(back[inside][:, 0], chunks[inside][:, 0], atol=1e-4 * 10.0**power)
    np.testing.assert_allclose(back[..., 1:], chunks[..., 1:], atol=1e-4)
    assert scaling.switched(np.float32([[1, 0, 120, 0.3], [1, 0, 130, 0.3]]))[:, 2].tolist() == [0, 255]


def test_an_earlier_chunk_counts_less_the_more_it_disagrees():
    assert ensembled(np.float32([[[1, 0]], [[-1, 0]]]))[0].tolist() == pytest.approx([np.tanh(0.1), 0])
