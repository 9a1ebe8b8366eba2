"""The crops, the network, the losses and the sampler."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from heptad.materials.crystals import Crystal, Molecule
from heptad.materials.oxtal.cropping import CROPS, Cropper
from heptad.materials.oxtal.design import PRESETS, Design
from heptad.materials.oxtal.network import messages
from heptad.materials.oxtal.network.denoiser import Network
from heptad.materials.oxtal.network.inputs import inputs_for
from heptad.materials.oxtal.network.losses import aligned_mse, distogram_loss, losses, smooth_lddt
from heptad.materials.oxtal.network.rigid import moved_at_random
from heptad.materials.oxtal.network.sampler import Sampling, sample
from heptad.materials.oxtal.network.trunk import TriangleMultiplication
from heptad.materials.oxtal.species import conformer_of

SIZES = {"single": 16, "pair": 8, "trunk_blocks": 1, "single_heads": 2, "atom_width": 16, "width": 16, "blocks": 1}
SMALL, PUBLISHED = Design(**SIZES, geometry=8), replace(PRESETS["paper"], **SIZES, atom_blocks=1, dropout=0.0)
CLUSTER = ["C[C@H](N)O", "O", "C[C@H](N)O", "C[C@H](N)O", "O"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def woken(module):
    """Give the weights that start at zero a value, so that every path counts."""
    for weights in module.parameters():
        if not weights.any():
            weights.data.normal_(0, 0.1)
    return module.eval()


def context_of(network, smiles=CLUSTER):
    return network.context(inputs_for(smiles, network.design, 0, np.random.default_rng(0)))


def two_to_one():
    """A synthetic co-crystal in an oblique cell, with two CO for each CS."""
    rod = np.array([[0, 0, 0], [0.5, 1.2, 0.3]])
    places = (("CO", [0, 0, 0]), ("CO", [3.9, 0.3, 1]), ("CS", [2.2, 3.4, 2.5]))
    cell = np.array([[7.6, 0, 0], [2.5, 6.4, 0], [1, -1.5, 4.05]])
    return Crystal("two to one", cell, tuple(Molecule(smiles, rod + place) for smiles, place in places))


def test_a_crop_holds_its_centre_and_whole_shells_within_the_budget():
    crystal, rng, depths = two_to_one(), np.random.default_rng(0), set()
    cropper, shifts = Cropper(crystal, 200), np.array(list(itertools.product(range(-5, 6), repeat=3))) @ crystal.cell
    everywhere = np.concatenate([molecule.positions + shifts[:, None] for molecule in crystal.molecules])
    for _ in range(30):
        near, chosen = cropper.choose("s4", rng)
        centre = crystal.molecules[near.owners[0]].positions
        apart = np.linalg.norm(everywhere[:, :, None] - centre, axis=-1).min((1, 2))
        shells = (near.distances[chosen] // 4.5).astype(int)
        assert (chosen[0], len(set(chosen)), 2 * len(chosen) <= 200) == (0, len(chosen), True)
        for shell in range(shells.max()):
            assert (shells == shell).sum() == (apart // 4.5 == shell).sum()
        depths.add(shells.max())
    assert depths == {0, 1, 2}
    for kind in CROPS:
        crop = Cropper(crystal, 41).crop(kind, rng)
        assert 16 <= sum(map(len, crop)) <= 41
        assert all(np.allclose(np.diff(molecule.positions, axis=0), [0.5, 1.2, 0.3]) for molecule in crop)


def test_the_last_shell_is_drawn_in_the_crystals_ratio_and_the_order_tells_nothing():
    cropper, rng, drawn, first = Cropper(two_to_one(), 4), np.random.default_rng(0), Counter(), 0
    # Around CS, the first shell itself is not two to one.
    assert np.mean(cropper.around(2).owners[1:] != 2) >= 0.75
    for _ in range(1500):
        near, chosen = cropper.choose("s4", rng)
        drawn[near.owners[0] == 2, near.owners[chosen[1]] == 2] += 1
    assert drawn[True, False] / (drawn[True, False] + drawn[True, True]) == pytest.approx(2 / 3, abs=0.05)
    for _ in range(200):
        molecule = Cropper(two_to_one(), 10).crop("nearest", rng)[0]
        first += any(np.array_equal(molecule.positions, own.positions) for own in two_to_one().molecules)
    assert first < 130


def test_the_compiled_messages_equal_the_plain_ones_and_so_do_their_gradients():
    given = [4 * torch.randn(2, 12, 3), *torch.randn(2, 2, 12, 4, 16), torch.randn(9, 3, 16)]
    given = [tensor.requires_grad_() for tensor in given]
    pairs = messages.Pairs(torch.randint(9, (12, 12)), torch.arange(12) // 4, 4 * torch.rand(9), 0.1 + torch.rand(2))
    outputs, weights = [run(*given, pairs) for run in (messages.messages, messages.plain)], torch.randn(2, 12, 4, 16)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad((out * weights).sum(), given) for out in outputs))


def test_triangle_multiplication_sums_over_the_third_atom():
    layer, z = woken(TriangleMultiplication(4)), torch.randn(5, 5, 4)
    n = layer.norm(z)
    a, b, gate_a, gate_b = (n @ weight.T for weight in layer.sides.weight)
    product = torch.einsum("ikc,jkc->ijc", a * gate_a.sigmoid(), b * gate_b.sigmoid())
    torch.testing.assert_close(layer(z), layer.gate(n).sigmoid() * layer.out(layer.after(product)))


@pytest.mark.parametrize("design", [SMALL, PUBLISHED], ids=["small", "paper"])
def test_without_noise_nothing_moves_and_a_draw_ignores_its_neighbours(design):
    network, x, sigma = woken(Network(design)), 3 * torch.randn(3, 14, 3), torch.tensor([1e-5, 1.0, 20.0])
    context = context_of(network)
    together = network(x, sigma, context)
    torch.testing.assert_close(together[0], x[0], rtol=0, atol=1e-3)
    assert (together[1] - x[1]).abs().max() > 0.1
    torch.testing.assert_close(network(x[1:2], sigma[1:2], context), together[1:2], rtol=0, atol=1e-4)
    losses(network.train(), context_of(network), x[0], 2, torch.Generator())["loss"].backward()
    assert [name for name, weights in network.named_parameters() if weights.grad is None] == []


def test_an_untrained_denoiser_is_the_best_linear_one():
    network, x = Network(PUBLISHED), 20 * torch.randn(1, 14, 3)
    torch.testing.assert_close(network(x, torch.tensor([12.0]), context_of(network)), x * 16**2 / (16**2 + 12**2))


def test_two_copies_in_the_trunk_stand_for_any_number_and_copies_may_swap():
    network, x, sigma = woken(Network(SMALL)), 3 * torch.randn(1, 14, 3), torch.ones(1)
    context, swap = context_of(network), [5, 6, 7, 8, 4, 0, 1, 2, 3, *range(9, 14)]
    assert len(context.z) == len(context_of(network, 9 * CLUSTER).z) == 10
    torch.testing.assert_close(
        network(x[:, swap], sigma, context), network(x, sigma, context)[:, swap], rtol=0, atol=1e-4
    )
    assert len(context_of(woken(Network(PUBLISHED))).z) == 14


def test_the_reference_has_the_hand_that_the_smiles_names():
    def hand(smiles):
        x = conformer_of(smiles, 3)
        return np.sign(np.linalg.det(x[[0, 2, 3]] - x[1]))

    assert hand("C[C@H](N)O") == -hand("C[C@@H](N)O") != 0
    assert np.linalg.norm(np.diff(conformer_of("CC", 0), axis=0)) == pytest.approx(1.52, abs=0.04)


def test_the_losses_ignore_a_rigid_motion_but_not_a_mirror():
    truth = 3 * torch.randn(14, 3)
    moved = moved_at_random(truth.expand(4, -1, -1), torch.Generator(), 5.0)
    assert aligned_mse(moved, truth).max() < 1e-9 < 0.5 < aligned_mse(-moved, truth).min()
    perfect = 1 - sum(1 / (1 + math.exp(-t)) for t in (0.5, 1, 2, 4)) / 4
    assert smooth_lddt(moved, truth).tolist() == pytest.approx([perfect] * 4, abs=1e-5)
    assert round(perfect, 3) == 0.196
    assert aligned_mse(1.1 * truth[None], truth) == pytest.approx(
        float(0.01 * truth.var(0, correction=0).mean()), rel=1e-3
    )
    network = Network(SMALL)
    assert distogram_loss(network, context_of(network), truth).item() == pytest.approx(math.log(64))


def test_random_turns_are_proper_and_uniform():
    axes = moved_at_random(torch.cat([torch.eye(3), -torch.eye(3)]).expand(4000, -1, -1), torch.Generator(), 0.0)[:, :3]
    torch.testing.assert_close(torch.linalg.det(axes), torch.ones(4000))
    assert axes.mean(0).abs().max() < 0.04
    assert (axes**4).mean() == pytest.approx(1 / 5, abs=0.01)


@pytest.mark.parametrize("churn", [0.0, 0.05])
def test_with_the_exact_denoiser_the_sampler_returns_the_gaussian(churn):
    def denoise(x, sigma):
        return x * 9 / (9 + sigma[:, None, None] ** 2)

    x = sample(denoise, torch.empty(8, 400, 3), 16.0, Sampling(churn=churn, step_scale=1.0), torch.Generator())
    assert x.std() == pytest.approx(3, rel=0.04)
    assert sample(denoise, x, 16.0, Sampling(), torch.Generator()).std() < 2.5
    assert (Sampling().levels(16.0)[0], Sampling().levels(16.0)[-1]) == (pytest.approx(2560), 0)


def test_the_presets_have_their_sizes():
    with torch.device("meta"):
        small, paper = (sum(p.numel() for p in Network(PRESETS[name]).parameters()) for name in ("small", "paper"))
    assert small <= 1.2e6
    assert 85e6 < paper < 115e6
