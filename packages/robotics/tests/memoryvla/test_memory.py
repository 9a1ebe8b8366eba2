import pytest
import torch
from torch.nn import functional

from heptad.robotics.memoryvla import Memory
from heptad.robotics.memoryvla.design import Design
from heptad.robotics.memoryvla.network import memory as module
from heptad.robotics.memoryvla.network.history import history, reach
from heptad.robotics.memoryvla.network.memory import Bank
from heptad.shared.errors import InputError

VARIANTS = [{}, {"merge": False}, {"time_encoding": False}, {"gate": False}, {"detach": True}, {"write_fused": True}]


def made(capacity=3, **options):
    memory = Memory(8, capacity, **options).double()
    if memory.gate:
        torch.nn.init.normal_(memory.gate.weight, std=0.5)
    return memory


def stepped(memory, tokens, times=None):
    state, fused = None, []
    for t in range(tokens.shape[1]):
        one, state = memory.step(tokens[:, t], t if times is None else times[t], state)
        fused.append(one)
    return torch.stack(fused, 1), state


def as_written(memory, frames, times):
    """The method's equations for one episode, with a list for a bank."""
    bank, outputs = [], []
    for time, x in zip(times, frames, strict=True):
        h = x
        if bank:
            keys = torch.cat([m + (memory.clock(t) if memory.clock else 0) for t, m in bank])
            values = torch.cat([m for _, m in bank])
            for layer in memory.layers:
                h = layer.first(h + (layer.query(h) @ layer.key(keys).T / 8**0.5).softmax(1) @ layer.value(values))
                h = layer.second(h + layer.mlp(h))
        g = memory.gate(torch.cat([x, h], 1)).sigmoid() if memory.gate else 0.5
        outputs.append(g * x + (1 - g) * h)
        written = outputs[-1] if memory.write_fused else x
        bank.append((time, written.detach() if memory.detach else written))
        if len(bank) > memory.capacity and not memory.merge:
            del bank[0]
        elif len(bank) > memory.capacity:
            j = max(range(len(bank) - 1), key=lambda k: functional.cosine_similarity(bank[k][1], bank[k + 1][1]).mean())
            bank[j : j + 2] = [(bank[j][0], (bank[j][1] + bank[j + 1][1]) / 2)]
    return torch.stack(outputs)


@pytest.mark.parametrize("capacity", [1, 3, 20])
@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_episodes_chosen_frames_and_steps_all_follow_the_equations(options, capacity, monkeypatch):
    monkeypatch.setattr(module, "BLOCK", 5)
    memory, times = made(capacity, **options), torch.arange(13) * 3 + 2
    tokens = torch.randn(2, 13, 2, 8, dtype=torch.float64, requires_grad=True)
    wanted, weights = torch.stack([as_written(memory, frames, times) for frames in tokens]), torch.randn_like(tokens)
    (slope,) = torch.autograd.grad((wanted * weights).sum(), tokens)
    for found in (memory(tokens, times), stepped(memory, tokens, times)[0]):
        torch.testing.assert_close(found, wanted)
        torch.testing.assert_close(torch.autograd.grad((found * weights).sum(), tokens)[0], slope)
    at = torch.tensor([[12, 0, 4, 4], [1, 7, 2, 9]])
    torch.testing.assert_close(memory(tokens, times, at), wanted[[[0], [1]], at])


def test_the_first_frame_passes_unchanged_and_later_frames_change_nothing_before_them():
    memory, tokens = made(), torch.randn(2, 9, 2, 8).double()
    whole = memory(tokens)
    assert torch.equal(whole[:, 0], tokens[:, 0])
    tokens[0, 6:] = tokens[1] = 0
    torch.testing.assert_close(memory(tokens)[0, :6], whole[0, :6])


def test_a_repeat_is_what_merges():
    A, B, C = torch.randn(3, 2, 8).double()
    _, bank = stepped(made(), torch.stack([A, A, B, C])[None])
    torch.testing.assert_close(bank.entries[0], torch.stack([A, B, C]))
    assert bank.times.tolist() == [[0, 2, 3]]
    assert float(bank.attention.sum()) == pytest.approx(1)


@pytest.mark.parametrize("merge", [True, False])
@torch.no_grad()
def test_an_odd_frame_outlives_a_thousand_alike_only_by_merging(merge):
    tokens = torch.randn(2, 8).double() + 0.01 * torch.randn(1, 1005, 2, 8)
    tokens[0, 4] = torch.randn(2, 8)
    _, bank = stepped(made(4, merge=merge), tokens)
    assert bank.times.shape == (1, 4) and (bank.times.diff() > 0).all()
    assert any(torch.equal(entry, tokens[0, 4]) for entry in bank.entries[0]) == merge


@pytest.mark.parametrize("timed", [True, False])
def test_order_is_known_only_through_the_times(timed):
    memory, x, entries = made(5, time_encoding=timed), torch.randn(1, 2, 8).double(), torch.randn(1, 3, 2, 8).double()
    times = torch.tensor([[0, 4, 9]])
    same, moved, swapped = (
        memory.step(x, 10, Bank(held, when, when, when))[0]
        for held, when in ((entries, times), (entries.flip(1), times.flip(1)), (entries, times.flip(1)))
    )
    torch.testing.assert_close(moved, same)
    assert torch.allclose(swapped, same) != timed


def test_the_gate_starts_at_a_half_and_fuses_between_the_present_and_the_retrieved():
    memory, tokens, retrieved = made(), torch.randn(1, 2, 5, 8).double(), []
    memory.layers[-1].register_forward_hook(lambda _, __, output: retrieved.append(output[0]))
    fused, x = stepped(memory, tokens)[0][:, 1], tokens[:, 1]
    assert ((fused - x) * (fused - retrieved[0]) <= 0).all()
    assert (Memory(8).gate(torch.randn(50, 16)).sigmoid() - 0.5).abs().max() < 0.01


@pytest.mark.parametrize("kind", ["merge", "fifo", "none", "stack", "gru"])
def test_each_rival_acts_as_it_trains_and_reaches_as_far_as_it_says(kind):
    design, tokens = Design(memory=kind, capacity=5), torch.randn(2, 9, 1, 8).double().requires_grad_()
    carrier = history(design, "cognitive", 8).double()
    found = carrier(tokens, at=torch.arange(9).expand(2, 9))
    torch.testing.assert_close(found, stepped(carrier, tokens)[0])
    bearing = torch.autograd.grad(found[0, 8].square().sum(), tokens)[0].abs().sum((2, 3)) > 0
    assert bearing.sum(1).tolist() == [9 if reach(design) is None else reach(design) + 1, 0]


def test_a_wrong_shape_gets_a_message():
    with pytest.raises(InputError, match=r"episodes, frames, tokens, 8\), not \(2, 5, 8\)"):
        Memory(8)(torch.zeros(2, 5, 8))
