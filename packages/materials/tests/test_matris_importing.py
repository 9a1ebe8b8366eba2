"""The authors' package as an oracle: its random weights, saved in its layout, must give its results."""

import numpy as np
import pytest
import torch
from ase.build import bulk
from ase.units import GPa
from pymatgen.io.ase import AseAtomsAdaptor

from heptad.materials.matris import load_model, predict
from heptad.shared.errors import InputError

SMALL = {"num_layers": 2, "mlp_hidden_dims": (24, 8), "pairwise_cutoff": 4.5, "three_body_cutoff": 3.2}
SMALL |= {f"{part}_feat_dim": 16 for part in ("node", "edge", "three_body")}


def authors(path, **config):
    from matris.model import MatRIS

    torch.manual_seed(0)
    model = MatRIS(**SMALL | config)
    # Gains and residual weights start at 1, where a mix-up between them would not show.
    for p in model.parameters():
        p.data += 0.1 * torch.randn_like(p) * p.requires_grad
    torch.save({"config": model.config, "state_dict": model.state_dict()}, path)
    return model


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"three_body_expansion": "Fourier", "norm_type": "layer", "reference_energy": "MPtrj"},
        {"three_body_expansion": "fourier", "use_smoothed_for_delta_edge": True, "mlp_hidden_dims": 8},
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_imported_checkpoint_gives_the_authors_results(tmp_path, config, dtype):
    theirs, atoms = authors(tmp_path / "m.pth.tar", **config), bulk("FeO", "rocksalt", 4.2).repeat((2, 1, 1))
    atoms.rattle(0.1, seed=0)
    structure = AseAtomsAdaptor.get_structure(atoms)
    wanted = theirs([theirs.graph_converter(structure)], task="efsm")
    (ours,) = predict(tmp_path / "m.pth.tar", structure, device="cpu", dtype=dtype)
    assert wanted["f"][0].abs().max() > 3e-3
    assert ours.get_potential_energy() / 4 == pytest.approx(wanted["e"].item(), abs=2e-6)
    assert ours.get_forces() == pytest.approx(wanted["f"][0].numpy(), abs=2e-6)
    assert ours.get_stress(voigt=False) / GPa == pytest.approx(wanted["s"][0].detach().numpy(), abs=1e-4)
    assert ours.get_magnetic_moments() == pytest.approx(wanted["m"][0].detach().numpy(), abs=1e-5)


def test_a_bond_just_as_long_as_the_cutoff_counts_as_it_does_for_the_authors(tmp_path):
    theirs, structure = authors(tmp_path / "m.pth.tar"), AseAtomsAdaptor.get_structure(bulk("Cu", a=4.5, cubic=True))
    wanted = theirs([theirs.graph_converter(structure)], task="e")["e"].item()
    assert predict(tmp_path / "m.pth.tar", structure)[0].get_potential_energy() / 4 == pytest.approx(wanted, abs=2e-6)


def test_the_command_saves_a_folder_that_refuses_elements_without_a_reference(run, tmp_path):
    authors(tmp_path / "m.pth.tar", reference_energy="MPtrj")
    record = run("import", tmp_path / "m.pth.tar", "--out", tmp_path / "model", "--json")
    assert len(record["elements"]) == 89
    first, second = (predict(tmp_path / name, bulk("Si"))[0].get_stress() for name in ("m.pth.tar", "model"))
    assert np.array_equal(first, second)
    with pytest.raises(InputError, match="never saw Ra"):
        predict(tmp_path / "model", bulk("Ra", "bcc", 5.1))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"is_conservation": False}, "is_conservation"),
        ({"edge_feat_dim": 8}, "widths"),
        ({"norm_type": "batch"}, "norm"),
    ],
)
def test_another_network_is_refused_by_its_setting(tmp_path, config, cause):
    authors(tmp_path / "m.pth.tar", **config)
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path / "m.pth.tar")


def test_a_damaged_or_foreign_file_is_refused_and_no_object_is_built(tmp_path):
    theirs, path = authors(tmp_path / "m.pth.tar"), tmp_path / "m.pth.tar"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="whole checkpoint"):
        load_model(path)
    for content, cause in [
        ({"config": theirs.config, "state_dict": theirs.state_dict(), "folder": tmp_path}, "could run code"),
        (theirs.state_dict(), "config and state_dict"),
        ({"config": theirs.config | {"num_layers": 1}, "state_dict": theirs.state_dict()}, "interaction_block.1"),
        ({"config": theirs.config | {"num_layers": 3}, "state_dict": theirs.state_dict()}, "do not fit"),
    ]:
        torch.save(content, path)
        with pytest.raises(InputError, match=cause):
            load_model(path)
