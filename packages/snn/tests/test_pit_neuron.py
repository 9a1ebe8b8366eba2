"""The integer neurons against their equations, snnTorch's LIF and their own plain torch path."""

import copy

import pytest
import snntorch
import torch
from snntorch import utils
from torch import distributed, nn

from heptad.shared import InputError
from heptad.snn.pit import PIT, IntegerLIF
from heptad.snn.pit.neuron import SMALLEST_SCALE


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["fused", "plain"])
def run(request):
    return lambda neuron, x: neuron.sequence(x) if request.param == "fused" else neuron.unrolled(x)[0]


def with_scales(scale, **options):
    neuron = PIT(scale.shape[1], len(scale), **options).double()
    neuron.scale.data[:] = scale
    neuron.initialised[:] = True
    return neuron


def noise(*shape):
    return 2 * torch.randn(shape, dtype=torch.float64) + 1


def test_the_output_is_a_whole_number_of_units_within_half_a_unit_of_the_potential(run):
    a, x = torch.rand(6, 3, dtype=torch.float64) + 0.2, noise(6, 50, 3)
    neuron = with_scales(a)
    s, a, v = run(neuron, x).detach(), a[:, None], 0
    assert neuron.counts(s).unique().tolist() == [0, 1, 2, 3, 4]
    assert torch.equal(s, a * neuron.counts(s))
    for t in range(6):
        u = 0.5 * v + x[t]
        v = u - s[t]
        assert (v.abs() <= a[t] / 2)[(u >= -a[t] / 2) & (u <= 4.5 * a[t])].all()


def test_scaling_the_input_and_the_scales_scales_the_output_and_keeps_the_counts(run):
    a, x = torch.rand(4, 3, dtype=torch.float64) + 0.2, noise(4, 9, 3, 2, 2)
    small, large = with_scales(a), with_scales(3.7 * a)
    torch.testing.assert_close(run(large, 3.7 * x), 3.7 * run(small, x))
    assert torch.equal(large.counts(run(large, 3.7 * x)), small.counts(run(small, x)))


@pytest.mark.parametrize(
    "make", [lambda: IntegerLIF(0.75, 1), lambda: with_scales(torch.ones(1, 5), beta=0.75, levels=1)]
)
def test_with_one_level_it_is_a_lif_of_threshold_one_half_that_subtracts_one(run, make):
    x, oracle = noise(20, 4, 5) / 3, snntorch.Leaky(0.75, 0.5, reset_mechanism="none")
    mem, expected = torch.zeros_like(x[0]), []
    for frame in x:
        spikes, mem = oracle(frame, mem)
        mem = mem - spikes
        expected.append(spikes.double())
    assert torch.equal(run(make(), x), torch.stack(expected))


def test_without_a_leak_no_charge_is_lost(run):
    neuron, x = with_scales(torch.rand(7, 3) + 0.2, beta=1.0), noise(7, 5, 3)
    torch.testing.assert_close(run(neuron, x).sum(0) + neuron.unrolled(x)[1][-1], x.sum(0))


def test_halves_round_up(run):
    x = torch.tensor([[[-0.5, 0.5, 1.5, 2.5, 3.5, 4.5]]], dtype=torch.float64)
    assert run(IntegerLIF(), x).flatten().tolist() == [0, 1, 2, 3, 4, 4]


def test_the_gradient_is_one_at_a_boundary_more_at_an_integer_and_zero_outside(run):
    x = (2 * torch.tensor([[[1.5, 2, 1.75, 2.25, -0.1, 4.1]]], dtype=torch.float64)).requires_grad_()
    run(with_scales(torch.full((1, 6), 2.0), correction=0.2), x).sum().backward()
    assert x.grad.flatten().tolist() == pytest.approx([1, 1.1, 1.05, 1.05, 0, 0])


def test_without_the_correction_the_scale_learns_as_a_quantisers_step_size(run):
    neuron = with_scales(torch.full((1, 5), 0.5), correction=0.0)
    run(neuron, 0.5 * torch.tensor([[[-2, 0.3, 1.8, 3.5, 7]]], dtype=torch.float64)).sum().backward()
    assert neuron.scale.grad.flatten().tolist() == pytest.approx([0, -0.3, 0.2, 0.5, 4])


@pytest.mark.parametrize("shape", [(1, 3, 4, 2, 3), (3, 3, 4), (5, 2, 4, 3, 2)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("still", [False, True])
def test_the_fused_loops_give_the_plain_spikes_and_gradients(shape, dtype, still):
    source = noise(1 if still else shape[0], *shape[1:]).to(dtype).requires_grad_()
    x, weights = source.expand(shape), torch.randn(shape, dtype=dtype)
    for neuron in (PIT(4, 3, correction=0.3).to(dtype), IntegerLIF().to(dtype)):
        fused, plain = neuron.sequence(x), neuron.unrolled(x)[0]
        assert torch.equal(fused, plain)
        wanted = [source, *neuron.parameters()]
        torch.testing.assert_close(*(torch.autograd.grad(s, wanted, weights) for s in (fused, plain)))


def test_a_type_that_the_loops_do_not_take_runs_in_plain_torch():
    x = torch.tensor([[[0.25, 1.5]], [[0.5, 9.0]]], dtype=torch.bfloat16)
    assert IntegerLIF().bfloat16().sequence(x).tolist() == [[[0, 2]], [[1, 4]]]


def test_nan_is_not_hidden(run):
    assert run(IntegerLIF(), torch.full((1, 1, 1), torch.nan)).isnan().all()


def test_the_first_scale_comes_from_the_standard_deviation_and_not_the_variance(run):
    neuron = PIT(2)
    run(neuron, torch.tensor([[[-2.0, -3.0], [2.0, 1.0]]]))
    assert neuron.scale.tolist() == [[3.0, 3.5]]


def test_later_steps_start_from_the_potential_and_not_the_input(run):
    neuron = PIT(1, 2, beta=0.5)
    run(neuron, torch.tensor([[[-2.0], [2.0]], [[0.0], [0.0]]]))
    # v = (−2, −1), so that the second step has u = (−1, −½).
    assert neuron.scale.flatten().tolist() == pytest.approx([3, (0.75 + 3 * 0.25) / 2])


def test_the_scales_are_set_once_in_training_and_stay_as_saved(run):
    neuron, loaded = PIT(3, 2), PIT(3, 2)
    run(neuron.eval(), noise(2, 8, 3))
    assert not neuron.initialised.any()
    run(neuron.train(), noise(2, 8, 3))
    saved = copy.deepcopy(neuron.state_dict())
    loaded.load_state_dict(saved)
    for layer in (neuron, loaded):
        run(layer, 50 * noise(2, 8, 3))
        assert torch.equal(layer.scale, saved["scale"]) and (layer.scale != 1).all()


def test_a_constant_or_silent_channel_gets_a_finite_positive_scale(run):
    neuron, x = PIT(3), torch.tensor([0.0, 0.1, -7.0]).expand(1, 9, 3).clone().requires_grad_()
    run(neuron, x).sum().backward()
    assert neuron.scale.flatten().tolist() == pytest.approx([1, 0.05, 3.5], rel=1e-4)
    assert x.grad.isfinite().all() and neuron.scale.grad.isfinite().all()


def test_a_scale_pushed_below_zero_stays_positive_and_can_come_back(run):
    neuron = with_scales(torch.tensor([[-1.0]]))
    s = run(neuron, torch.ones(1, 1, 1, dtype=torch.float64))
    s.sum().backward()
    assert (s.item(), neuron.scale.grad.item()) == (4 * SMALLEST_SCALE, 4)


def test_processes_start_from_the_statistics_of_all_their_batches(monkeypatch):
    x, sums = noise(3, 10, 4), []
    whole, ours, theirs = (PIT(4, 3, beta=0.0).double() for _ in range(3))
    whole.sequence(x)
    monkeypatch.setattr(distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(distributed, "all_reduce", lambda part: sums.append(part.clone()))
    theirs.sequence(x[:2, 3:])
    monkeypatch.setattr(distributed, "all_reduce", lambda part: part.add_(sums.pop(0)))
    ours.sequence(x[:, :3])
    assert not sums
    torch.testing.assert_close(ours.scale[:2], whole.scale[:2])


def test_the_last_scale_serves_a_longer_recording_and_a_short_first_batch(run):
    a, x = torch.rand(2, 3) + 0.2, noise(5, 4, 3)
    assert torch.equal(run(with_scales(a), x), run(with_scales(a[[0, 1, 1, 1, 1]]), x))
    neuron = PIT(3, 4)
    run(neuron, x[:2])
    assert torch.equal(neuron.scale[3], neuron.scale[1]) and (neuron.scale != 1).all()


@pytest.mark.parametrize("start", ["init_leaky", "reset_mem", "zeros"])
def test_stepping_follows_the_scales_through_silence_and_starts_again(start):
    neuron, x = with_scales(torch.rand(5, 3) + 0.2), noise(5, 4, 3)
    x[:2] = 0
    for _ in range(2):
        mem, spikes = torch.zeros_like(x[0]) if start == "zeros" else getattr(neuron, start)(), []
        for frame in x:
            fired, mem = neuron(frame, mem.detach())
            spikes.append(fired)
        assert torch.equal(torch.stack(spikes), neuron.sequence(x))


def test_it_trains_in_a_sequential_that_snntorch_resets():
    net, x = nn.Sequential(nn.Linear(2, 3), PIT(3, 4, init_hidden=True)), noise(4, 6, 2).float()
    twin = PIT(3, 4)
    for _ in range(2):
        utils.reset(net)
        spikes = torch.stack([net(frame) for frame in x])
        spikes.sum().backward()
        torch.testing.assert_close(spikes, twin.sequence(net[0](x)))
    assert net[1].scale.grad.count_nonzero()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: PIT(0), "one channel"),
        (lambda: PIT(2, correction=-1), "correction"),
        (lambda: IntegerLIF(beta=2), "beta"),
        (lambda: IntegerLIF(levels=2.5), "levels"),
        (lambda: IntegerLIF().sequence(torch.ones(3)), "a sequence is"),
        (lambda: PIT(2).sequence(torch.ones(1, 1, 3)), "2 channels"),
        (lambda: PIT(2)(torch.ones(1, 3)), "2 channels"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
