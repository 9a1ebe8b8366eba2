"""What any weights must satisfy: symmetries, derivatives, smoothness and independence of the batch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, fcc111, make_supercell, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from heptad.materials import MatRISCalculator
from heptad.materials.matris import predict
from heptad.materials.matris.architecture import PRESETS, Architecture
from heptad.materials.matris.graphs import build_graph, find_bonds, join
from heptad.materials.matris.learning.objective import Loss, Weights, exact_gradient, nudged_gradient, terms_of
from heptad.materials.matris.model import BATCH_CHANNELS
from heptad.materials.matris.network import fused, plain, whole
from heptad.materials.matris.network.bases import envelope
from heptad.materials.matris.network.wiring import Wiring
from heptad.shared.errors import InputError

DESIGN = Architecture(2, 16, 4.0, 3.0, head=(16,))
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def exact(untrained):
    return MatRISCalculator(untrained(DESIGN), device="cpu", dtype="float64")


def crystal():
    atoms = bulk("SiC", "zincblende", 4.3).repeat((2, 1, 1))
    atoms.set_cell(atoms.cell @ [[1, 0.05, 0], [0, 0.97, 0.03], [0, 0, 1.04]], scale_atoms=True)
    atoms.rattle(0.1, seed=1)
    return atoms


def results(calculator, atoms):
    calculator.calculate(atoms)
    return calculator.results


@pytest.mark.parametrize("mirror", [1, -1])
def test_energy_is_invariant_and_forces_and_stress_turn_with_the_atoms(exact, mirror):
    atoms, turn, order = crystal(), mirror * Rotation.random(random_state=0).as_matrix(), [2, 0, 3, 1]
    moved = Atoms(atoms.numbers, atoms.positions @ turn + [7, -30, 2], cell=atoms.cell @ turn, pbc=True)[order]
    atoms.calc = moved.calc = exact
    assert np.abs(atoms.get_forces()).max() > 1e-2
    assert moved.get_potential_energy() == pytest.approx(atoms.get_potential_energy(), abs=1e-10)
    assert moved.get_forces() == pytest.approx((atoms.get_forces() @ turn)[order], abs=1e-10)
    assert moved.get_stress(voigt=False) == pytest.approx(turn.T @ atoms.get_stress(voigt=False) @ turn, abs=1e-10)
    assert moved.get_magnetic_moments() == pytest.approx(atoms.get_magnetic_moments()[order], abs=1e-10)


def test_forces_and_stress_are_the_derivatives_of_the_energy(exact):
    atoms = crystal()
    atoms.calc = exact
    assert atoms.get_forces() == pytest.approx(calculate_numerical_forces(atoms, 1e-5), abs=1e-7)
    assert atoms.get_stress() == pytest.approx(calculate_numerical_stress(atoms, 1e-6), abs=1e-8)
    assert atoms.get_forces().sum(0) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("atoms", [bulk("Si", "fcc", 3.6), bulk("C", "sc", 1.5), crystal()], ids=["fcc", "tiny", "SiC"])
def test_a_supercell_has_eight_times_the_energy_and_another_cell_the_same(exact, atoms):
    one = results(exact, atoms)
    eight = results(exact, atoms.repeat(2))
    assert eight["energy"] == pytest.approx(8 * one["energy"], abs=1e-9)
    assert eight["stress"] == pytest.approx(one["stress"], abs=1e-10)
    skewed = make_supercell(atoms, [[1, 3, 0], [0, 1, -2], [0, 0, 1]])
    assert results(exact, skewed)["energy"] == pytest.approx(one["energy"], abs=1e-9)


ODD = [Atoms("Si"), Atoms("C2", [[0, 0, 0], [0, 0, 1.3]]), molecule("CO2"), fcc111("Si", (1, 2, 2), a=3.7), crystal()]


@pytest.mark.parametrize("design", [DESIGN, DESIGN.published()], ids=["smooth", "published"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
def test_a_result_is_the_same_alone_and_in_a_batch(untrained, design, dtype, tolerance):
    model = untrained(design)
    calculator = MatRISCalculator(model, device="cpu", dtype=dtype)
    for atoms, together in zip(ODD, predict(model, ODD, device="cpu", dtype=dtype), strict=True):
        alone = results(calculator, atoms)
        assert alone.keys() - {"free_energy"} == together.calc.results.keys()
        for key, value in together.calc.results.items():
            assert value == pytest.approx(alone[key], abs=tolerance)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_callers_torch_settings_change_nothing(untrained, mode):
    model = untrained(DESIGN)
    wanted = MatRISCalculator(model, device="cpu").get_forces(crystal())
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            assert np.array_equal(MatRISCalculator(model, device=CPU).get_forces(crystal()), wanted)
            assert predict(model, [crystal()] * 2, device=CPU)[1].get_forces() == pytest.approx(wanted, abs=1e-5)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("design", [DESIGN, DESIGN.published()], ids=["smooth", "published"])
def test_on_another_device_no_tensor_is_left_on_the_cpu(design):
    meta = torch.device("meta")
    network, graph = whole.Network(design).to(meta), build_graph(crystal(), 4.0, 3.0).to(meta, torch.float32)
    devices = set()

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **(options or {}))
            devices.update([result.device] if isinstance(result, torch.Tensor) else [])
            return result

    with Watch():
        network(Wiring(graph), graph.vectors, True)
        whole.forces_from(graph, graph.vectors), whole.stress_from(graph, graph.vectors)
    assert devices == {meta}


def test_an_unknown_element_is_refused_before_any_structure_is_computed(untrained, monkeypatch):
    def exhausted(*arguments):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(whole.Network, "forward", exhausted)
    monkeypatch.setitem(BATCH_CHANNELS, True, 1)
    with pytest.raises(InputError, match=r"structure 2 .* never saw Ge"):
        predict(untrained(DESIGN), [crystal(), crystal(), bulk("Ge")], device="cpu")
    with pytest.raises(InputError, match="GPU ran out of memory"):
        predict(untrained(DESIGN), crystal(), device="cpu")


def jump(calculator, cutoff, others, step=1e-9):
    energies = [
        results(calculator, Atoms(f"Si{len(others) + 1}", [[-cutoff + side, 0, 0], *others]))["energy"]
        for side in (-step, step)
    ]
    return abs(energies[1] - energies[0])


@pytest.mark.parametrize("cutoff", [DESIGN.cutoff, DESIGN.angle_cutoff])
def test_energy_and_forces_do_not_jump_at_a_cutoff_as_the_published_form_does(untrained, exact, cutoff):
    cluster = [[0, 0, 0], [1.5, 1.6, 0], [1.9, -1.1, 0.8]]
    assert jump(exact, cutoff, cluster) < 1e-7
    assert jump(exact, cutoff, cluster[:1]) < 1e-7
    assert jump(MatRISCalculator(untrained(DESIGN.published()), dtype="float64"), cutoff, cluster, 1e-7) > 1e-4
    inside, outside = (results(exact, Atoms("Si4", [[s - cutoff, 0, 0], *cluster]))["forces"] for s in (1e-9, -1e-9))
    assert inside == pytest.approx(outside, abs=1e-7)


def bent(angle):
    return Atoms("OCO", [[2.5, 0, 0], [0, 0, 0], [2.5 * np.cos(angle), 2.5 * np.sin(angle), 0]])


def test_the_energy_knows_an_angle_whose_ends_are_beyond_the_cutoff(exact):
    assert bent(2.2).get_distance(0, 2) > DESIGN.cutoff
    assert abs(results(exact, bent(2.2))["energy"] - results(exact, bent(2.8))["energy"]) > 1e-5


def test_a_straight_angle_is_a_smooth_extremum_and_not_the_published_cusp(untrained, exact):
    def growth(calculator):
        near, far = (results(calculator, bent(np.pi - by))["forces"][0, 1] for by in (0.01, 0.02))
        return far / near

    assert growth(exact) == pytest.approx(2, abs=0.01)
    assert growth(MatRISCalculator(untrained(DESIGN.published()), dtype="float64")) < 1.7


def test_the_envelope_is_the_published_polynomial():
    x = torch.linspace(0.01, 1.2, 50, dtype=torch.float64)
    assert envelope(x, 8) == pytest.approx((1 - 45 * x**8 + 80 * x**9 - 36 * x**10) * (x < 1), abs=1e-12)


@pytest.mark.parametrize("operations", [plain, fused])
def test_attention_weights_sum_to_one_in_each_channel_and_differ_between_channels(operations):
    generator = torch.Generator().manual_seed(0)
    logits, ones = 3 * torch.randn(6, 16, generator=generator), torch.ones(6)
    edges = torch.tensor([[0, 0, 0, 1, 1, 2], [1, 2, 2, 0, 2, 0], range(6)]).T.contiguous()
    total = operations.attend(logits + 200, torch.ones(6, 8), ones, edges, 4, False)
    assert total == pytest.approx(torch.tensor([1.0, 1, 1, 0])[:, None].expand(4, 16), abs=1e-6)
    first = torch.eye(6)[0, :, None].expand(6, 8)
    shares = operations.attend(logits, first, ones, edges, 4, False)
    assert shares[0, :8] == pytest.approx(logits[:3, :8].softmax(0)[0], abs=1e-6)
    assert shares[1, 8:] == pytest.approx(1, abs=1e-6)
    assert shares[0, :8].std() > 0.1
    faded = operations.attend(logits, first, ones / 2, edges, 4, True)[0, :8]
    assert faded == pytest.approx(logits[0, :8].exp() / (2 + logits[:3, :8].exp().sum(0)), abs=1e-6)


def gradient(model, structures, how, labels=("energy", "forces", "stress", "magmoms")):
    """Return the gradient of the loss on random labels, as one vector."""
    network, generator = model.network, np.random.default_rng(0)
    shapes = [{"energy": (), "forces": (len(a), 3), "stress": 6, "magmoms": len(a)} for a in structures]
    drawn = [{name: generator.normal(size=own[name]) for name in labels} for own in shapes]
    graph = join([build_graph(a, 4.0, 3.0) for a in structures]).to(CPU, network.scale.dtype)
    network.zero_grad()
    how(
        network,
        Loss(),
        graph,
        terms_of(drawn, [len(a) for a in structures], Weights(stress=0.01, magmoms=1), network.scale),
    )
    return torch.cat([(0 * p if p.grad is None else p.grad).detach().flatten() for p in network.parameters()]).double()


@pytest.mark.parametrize("labels", [("energy", "forces", "stress", "magmoms"), ("forces",), ("energy",), ("magmoms",)])
@pytest.mark.parametrize("design", [DESIGN, replace(DESIGN, norm="layer", smooth=False, enveloped_bonds=True)])
def test_the_kernels_and_the_difference_give_the_gradient_of_differentiating_twice(untrained, design, labels):
    model, structures = untrained(design), [crystal(), bulk("C", a=3.5)]
    forth, back = (gradient(model, structures, lambda *x, s=s: nudged_gradient(*x, s), labels) for s in (1, -1))
    model.network.double()
    true = gradient(model, structures, exact_gradient, labels)
    assert (forth - true).norm() < 0.05 * true.norm()
    assert ((forth + back) / 2 - true).norm() < 0.003 * true.norm()


@pytest.mark.parametrize("atoms", ODD[:3], ids=["atom", "dimer", "CO2"])
@pytest.mark.parametrize("design", [DESIGN, DESIGN.published()], ids=["smooth", "published"])
def test_a_lone_atom_and_a_straight_molecule_have_finite_gradients(untrained, design, atoms):
    model = untrained(design)
    nudged = gradient(model, [atoms], lambda *x: nudged_gradient(*x, 1), ("energy", "forces"))
    model.network.compiled = False
    for found in (nudged, gradient(model, [atoms], exact_gradient, ("energy", "forces"))):
        assert found.isfinite().all()
        assert found.norm() > 0


def test_running_blocks_twice_to_save_memory_changes_nothing(untrained, monkeypatch):
    model = untrained(DESIGN)
    kept = gradient(model, [crystal()], lambda *x: nudged_gradient(*x, 1))
    monkeypatch.setattr(whole, "MOST_KEPT_BYTES", 0)
    assert torch.equal(gradient(model, [crystal()], lambda *x: nudged_gradient(*x, 1)), kept)


@pytest.mark.parametrize(
    ("name", "count"), [("paper-s", 4_239_123), ("paper-m", 6_285_587), ("paper", 10_443_505 - 94)]
)
def test_the_presets_have_the_published_sizes(name, count):
    with torch.device("meta"):
        network = whole.Network(PRESETS[name].published())
    # The authors' table has 94 elements, and ours 118.
    assert sum(p.numel() for p in network.parameters()) - 24 * 128 == count


@given(seed=st.integers(0, 2**32 - 1), pbc=st.tuples(*[st.booleans()] * 3), count=st.integers(1, 5), bare=st.booleans())
def test_the_graph_has_the_pairs_of_ases_neighbour_list_and_all_their_angles(seed, pbc, count, bare):
    generator = np.random.default_rng(seed)
    cell = (np.diag(generator.uniform(2, 6, 3)) + np.triu(generator.uniform(-3, 3, (3, 3)), 1))[
        generator.permutation(3)
    ]
    atoms = Atoms(f"H{count}", generator.uniform(-0.2, 0.9, (count, 3)) @ cell, cell=cell, pbc=pbc)
    atoms.positions += generator.integers(-9, 9, (count, 3)) * pbc @ cell + 50
    centres, lengths = neighbor_list("id", atoms, 3.5)
    if bare:
        atoms.cell[~atoms.pbc] = 0
    assert np.sort(np.linalg.norm(find_bonds(atoms, 3.5)[1], axis=1)).repeat(2) == pytest.approx(np.sort(lengths))
    graph, degrees = build_graph(atoms, 3.5, 3.0), np.bincount(centres[lengths < 3.0])
    arms = graph.arms.numpy()
    starts = graph.ends[graph.short].numpy().ravel()[arms]
    assert len({*map(tuple, arms)}) == len(arms) == degrees @ (degrees - 1)
    assert (starts[:, 0] == starts[:, 1]).all()
    assert (arms[:, 0] != arms[:, 1]).all()


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (Atoms("SiGeAu", np.eye(3) * 2), "never saw Ge, Au"),
        (Atoms("Si2"), "atoms 0 and 1 .* on top of each other"),
        (Atoms("Si", pbc=True), "flat"),
        (bulk("Si", a=0.543), "must be in Å"),
        (Atoms("Si", [[np.nan, 0, 0]]), "not finite"),
        (Atoms(), "no atoms"),
    ],
)
def test_a_structure_that_cannot_be_computed_is_refused_every_time(exact, atoms, cause):
    results(exact, crystal())
    for _ in range(2):
        with pytest.raises(InputError, match=cause):
            exact.get_potential_energy(atoms)
