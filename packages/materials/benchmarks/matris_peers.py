"""The peers of the MatRIS benchmark: the authors' package, CHGNet and a small MACE."""

import contextlib
import io
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from pymatgen.io.ase import AseAtomsAdaptor

from heptad.materials import MatRISCalculator
from heptad.shared.training import cosine, train


def twins(design):
    """Return the authors' network with random weights, and our calculator with the same."""
    with contextlib.redirect_stdout(io.StringIO()):
        from matris.model import MatRIS

        torch.manual_seed(0)
        theirs = MatRIS(
            design.blocks,
            *[design.width] * 3,
            design.head,
            three_body_expansion="fourier",
            norm_type=design.norm,
            pairwise_cutoff=design.cutoff,
            three_body_cutoff=design.angle_cutoff,
        )
    # Frozen weights spare its backward pass some work.
    theirs.eval().requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"config": theirs.config, "state_dict": theirs.state_dict()}, Path(folder, "random.pth.tar"))
        return theirs, MatRISCalculator(Path(folder, "random.pth.tar"), device="cpu")


def structure_of(atoms):
    return AseAtomsAdaptor.get_structure(atoms.copy())


@cache
def chgnet():
    with contextlib.redirect_stdout(io.StringIO()):
        from chgnet.model import CHGNet

        model = CHGNet.load(use_device="cpu").eval().requires_grad_(False)
    model.graph_converter.set_isolated_atom_response("ignore")
    return model


def train_mace(training, validation, test, *, minutes, rate, batch_size, channels=32, seed=0):
    """Train MACE with two layers of vector features, its own optimiser settings and its loss for absolute errors."""
    from mace import data, modules, tools  # isort: skip (MACE must come first, to let e3nn load its constants)
    from e3nn import o3
    from mace.tools.torch_geometric import Batch

    table = tools.AtomicNumberTable(sorted({int(z) for atoms in training for z in atoms.numbers}))
    # Each set has one composition, so one number an atom is a full reference. It comes off in float64.
    zero = np.mean([atoms.get_potential_energy() / len(atoms) for atoms in training])

    def graph(atoms):
        labels = {"energy": atoms.get_potential_energy() - zero * len(atoms), "forces": atoms.get_forces()}
        cell, weights = atoms.cell.array.copy(), dict.fromkeys(labels, 1.0)
        config = data.Configuration(atoms.numbers, atoms.positions, labels, weights, cell=cell, pbc=tuple(atoms.pbc))
        return data.AtomicData.from_config(config, z_table=table, cutoff=5.0)

    graphs, held_out = [graph(atoms) for atoms in training], [graph(atoms) for atoms in validation]
    torch.manual_seed(seed)
    model = modules.ScaleShiftMACE(
        r_max=5.0,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls=modules.interaction_classes["RealAgnosticResidualInteractionBlock"],
        interaction_cls_first=modules.interaction_classes["RealAgnosticInteractionBlock"],
        num_interactions=2,
        num_elements=len(table),
        hidden_irreps=o3.Irreps(f"{channels}x0e + {channels}x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.zeros(len(table)),
        avg_num_neighbors=sum(g.edge_index.shape[1] for g in graphs) / sum(map(len, training)),
        atomic_numbers=table.zs,
        correlation=3,
        gate=torch.nn.functional.silu,
        atomic_inter_scale=float(np.concatenate([atoms.get_forces() for atoms in training]).std()),
        atomic_inter_shift=0.0,
    )
    loss_of = modules.WeightedEnergyForcesL1L2Loss(energy_weight=5.0, forces_weight=5.0)

    def step(batch):
        joined = Batch.from_data_list([graphs[n] for n in batch.indices])
        loss = loss_of(joined, model(joined.to_dict(), training=True))
        loss.backward()
        return loss.item()

    def errors(members):
        energy, forces = [], []
        for start in range(0, len(members), 8):
            joined = Batch.from_data_list(members[start : start + 8])
            with torch.enable_grad():
                found = model(joined.to_dict())
            energy.append((found["energy"].detach() - joined.energy).abs() / joined.ptr.diff())
            forces.append((found["forces"].detach() - joined.forces).abs())
        return {"energy": torch.cat(energy).mean().item(), "forces": torch.cat(forces).mean().item()}

    def validate():
        found = errors(held_out)
        return {"score": -found["energy"] - 2 * found["forces"], **found}

    # TorchScript compiles during the first calls, which is not counted.
    for _ in range(3):
        joined = Batch.from_data_list(graphs[:batch_size])
        loss_of(joined, model(joined.to_dict(), training=True)).backward()
    outcome = train(
        model,
        step,
        optimizer=torch.optim.Adam(model.parameters(), rate, weight_decay=5e-7, amsgrad=True),
        samples=len(graphs),
        batch_size=batch_size,
        validate=validate,
        minutes=minutes,
        schedule=lambda fraction: min((fraction + 0.001) / 0.03, cosine(fraction)),
        clip=10.0,
        seed=seed,
        device="cpu",
    )
    return {
        "updates": outcome.updates,
        "parameters": sum(p.numel() for p in model.parameters()),
        "validation": {name: outcome.best[name] for name in ("energy", "forces")},
        "test": errors([graph(atoms) for atoms in test]) if test else None,
    }
