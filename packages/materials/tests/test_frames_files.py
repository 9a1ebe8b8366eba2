"""Structures come out of files as they went in, however the files were saved."""

import gzip
import pickle
import sqlite3
from contextlib import closing

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixCartesian, FixScaled
from hypothesis import given
from hypothesis import strategies as st

from heptad.materials import frames
from heptad.materials.frames import reading
from heptad.shared.errors import InputError

HEAD = 'Lattice="4 0 0 1 4 0 0 0 5" Properties=species:S:1:pos:R:3:forces:R:3 energy={} stress="1 6 5 6 2 4 5 4 3"'
ROWS = (
    "Cu 0.000000 0.000000 0.000000 0.100000 0.200000 0.300000\n" * 2
    + "Au 2.000000 1.500000 1.000000 -0.200000 -0.400000 -0.600000\n"
)
XYZ = "".join(f"3\n{HEAD.format(energy)}\n{ROWS}" for energy in (-1.5, -2.5))


def alloy(seed=0):
    atoms = bulk("Cu", "fcc", a=3.7) * (2, 2, 1)
    atoms.symbols[1] = "Au"
    atoms.rattle(0.1, seed=seed)
    atoms.calc = EMT()
    atoms.get_stress()
    return atoms


def save(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "name", ["a.extxyz", "a@1.XYZ.gz", "POSCAR_1.xyz.xz", "a@0.traj", "a.traj.gz", "a.db", "a.json"]
)
def test_results_info_arrays_and_constraints_survive_writing(tmp_path, name):
    originals = [alloy(0), alloy(1)]
    for atoms in originals:
        atoms.info.update(name="α phase", modulus=140.5)
        atoms.set_tags([1, 2, 3, 4])
        atoms.set_constraint([FixAtoms([0]), FixScaled([1], [True, False, False]), FixCartesian([2], [0, 0, 1])])
    frames.write_structures(tmp_path / name, originals)
    for original, atoms in zip(originals, frames.read_structures(tmp_path / name), strict=True):
        assert atoms.positions == pytest.approx(original.positions, abs=1e-8)
        assert (atoms.info["name"], atoms.info["modulus"], list(atoms.get_tags())) == ("α phase", 140.5, [1, 2, 3, 4])
        assert atoms.get_potential_energy() == pytest.approx(original.get_potential_energy())
        assert atoms.get_stress() == pytest.approx(original.get_stress())
        assert atoms.get_forces() == pytest.approx(original.get_forces(), abs=1e-7)
        assert frames.labels_of(atoms)["forces"] == pytest.approx(original.calc.results["forces"], abs=1e-7)


@pytest.mark.parametrize("name", ["POSCAR", "contcar.gz", "a.vasp", "a.CIF", "a.xsf", "a.lmp"])
def test_geometry_survives_formats_of_one_structure_saved_on_windows(tmp_path, name):
    original, path = alloy(), tmp_path / name
    frames.write_structures(path, original)
    if not name.endswith("gz"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    (atoms,) = frames.read_structures(path)
    assert list(atoms.symbols) == list(original.symbols)
    assert atoms.get_all_distances(mic=True) == pytest.approx(original.get_all_distances(mic=True), abs=1e-4)


def test_results_of_an_earlier_geometry_are_not_written(tmp_path):
    atoms = alloy()
    atoms.positions[0] += 0.1
    frames.write_structures(tmp_path / "a.xyz", atoms)
    assert ase.io.read(tmp_path / "a.xyz").calc is None


def test_new_results_replace_old_entries_and_their_units(tmp_path):
    atoms = alloy()
    atoms.info.update(energy=5.0, stress=np.ones(6), stress_unit="GPa", REF_stress=np.ones(6))
    atoms.arrays["forces"] = np.ones((4, 3))
    frames.write_structures(tmp_path / "a.xyz", atoms)
    assert frames.read_frames(tmp_path / "a.xyz")[0].get_stress() == pytest.approx(atoms.get_stress())


@given(st.text(st.sampled_from(list("ab \"'\\=[]{}#é\n")), max_size=8))
def test_no_text_in_info_disturbs_its_neighbours(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.xyz"
    frames.write_structures(path, Atoms("H", info={"before": 1, "text": f"x{text}x", "empty": "", "after": 2}))
    info = frames.read_structures(path)[0].info
    assert (info["before"], info["text"], info["after"]) == (1, f"x{text}x".replace("\n", " "), 2)


@pytest.mark.parametrize(
    ("name", "count"), [("POSCAR", 2), ("a.png", 1), ("a.py", 1), ("a", 1), ("a.pwi", 1), ("OUTCAR", 1)]
)
def test_a_name_that_cannot_hold_the_structures_is_refused_early(tmp_path, name, count):
    with pytest.raises(InputError, match="extxyz"):
        frames.check_writable(tmp_path / name, count)
    assert not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = save(tmp_path, "POSCAR", "old")
    with pytest.raises(InputError, match="cannot be written as vasp"):
        frames.write_structures(path, molecule("H2O"))
    assert path.read_text() == "old"


HABITS = [
    lambda text: text.replace("Lattice", "lattice").replace("Properties", "PROPERTIES").replace("energy", "Energy"),
    lambda text: text.replace("Au ", "AU ").replace("Cu ", "29 "),
    lambda text: text.replace("Au ", "Au1 "),
    lambda text: text.replace("1 6 5 6 2 4 5 4 3", "1 2 3 4 5 6"),
    lambda text: text.replace('"4 0 0 1 4 0 0 0 5"', "[[4, 0, 0], [1, 4, 0], [0, 0, 5]]"),
    lambda text: text.replace("1.500000", "0.15D+01").replace("-2.5", "-0.25d1"),
    lambda text: text.replace("=", " = "),
    lambda text: text.replace("\n3\n", "\n\n \n3\n"),
    lambda text: text.replace("\n", "\n\n"),
    lambda text: "\n# from a run\n" + text,
    lambda text: text.replace(" 0.", "\t0.").rstrip("\n"),
    lambda text: text.replace("\n", " \r\n"),
]


@given(st.sets(st.sampled_from(range(len(HABITS)))), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_extxyz_reads_alike_however_it_was_typed(tmp_path_factory, habits, encoding, packed):
    text = XYZ
    for habit in sorted(habits):
        text = HABITS[habit](text)
    content = gzip.compress(text.encode(encoding)) if packed else text.encode(encoding)
    first, atoms = frames.read_frames(save(tmp_path_factory.getbasetemp(), "typed.xyz", content))
    assert (first.get_potential_energy(), atoms.get_potential_energy()) == (-1.5, -2.5)
    assert atoms.pbc.all() and atoms.cell.tolist() == [[4, 0, 0], [1, 4, 0], [0, 0, 5]]
    assert (str(atoms.symbols), list(atoms.positions[2])) == ("Cu2Au", [2, 1.5, 1])
    assert (list(atoms.get_stress()), list(atoms.get_forces()[2])) == ([1, 2, 3, 4, 5, 6], [-0.2, -0.4, -0.6])


def test_a_file_cut_anywhere_in_a_frame_is_refused_and_the_advice_works(tmp_path):
    for end in range(len(XYZ) // 2 + 1, len(XYZ) - 1):
        path = save(tmp_path, "cut.xyz", XYZ[:end])
        with pytest.raises(InputError, match=r"line 6: the file ends inside .* --index :1 "):
            frames.read_frames(path)
    assert len(frames.read_frames(path, index=":1")) == 1


@given(st.integers(0, len(XYZ) - 1), st.integers(0, 4), st.text(st.sampled_from(list('09.-e "=:[\nxT')), max_size=3))
def test_damage_to_extxyz_gives_finite_frames_or_a_message(tmp_path_factory, at, length, text):
    path = save(tmp_path_factory.getbasetemp(), "damaged.xyz", XYZ[:at] + text + XYZ[at + length :])
    try:
        read = frames.read_frames(path)
    except InputError as error:
        assert str(error).startswith(str(path))
    else:
        assert len(read) == 2
        assert all(np.isfinite(value).all() for atoms in read for value in frames.labels_of(atoms).values())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xyz", "", "holds no structures"),
        ("POSCAR", "\n", "is empty"),
        ("a.xyz", XYZ + "slurmstepd: error: JOB CANCELLED\n", r"line 11: 'slurmstepd.* --index :2 "),
        ("a.xyz", XYZ.replace("1.500000", "*****"), r"frame 0: line 5: '\*+' is not a number"),
        ("a.xyz", XYZ.replace("1.500000", "nan"), "frame 0: the position of atom 2"),
        ("a.xyz", XYZ.replace("Au", "Qq"), "'Qq' is not an element"),
        ("a.xyz", XYZ.replace("Au", "X"), "atom 2 is a dummy"),
        ("a.xyz", XYZ.replace(":forces:R:3", ""), "has 7 columns"),
        ("a.xyz", XYZ.replace("0 0 5", "5 4 0"), "cell is missing or flat"),
        ("a.xyz", XYZ.replace('4 3"', "4 3"), "quote after stress= is never closed"),
        ("a.pkl", pickle.dumps([1]), "is a pickle"),
        ("a.py", "images = []", "no known format"),
        ("a.traj", pickle.dumps([1]), "cannot be read as traj"),
        ("a.dump", "ITEM: TIMESTEP\n0\nITEM: ATOMS id type x y z\n1 1 0 0 0\n", "no elements"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_bad_files_are_refused_with_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        frames.read_structures(save(tmp_path, name, content))


@pytest.mark.parametrize("format", ["py", "bundletrajectory", "nonsense"])
def test_formats_that_are_not_data_files_cannot_be_named(tmp_path, format):
    with pytest.raises(InputError, match="--format cannot be"):
        frames.read_structures(save(tmp_path, "a.xyz", XYZ), format=format)


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_BYTES", 10 * len(XYZ))
    with pytest.raises(InputError, match="limit"):
        frames.read_structures(save(tmp_path, "a.xyz.gz", gzip.compress(XYZ.encode() * 11)))


@pytest.mark.parametrize("name", ["a.xyz", "a.db"])
def test_index_selects_as_python_does_and_frames_keep_their_numbers(tmp_path, name):
    frames.write_structures(tmp_path / name, [Atoms("H", [[n, 0, 0]]) for n in range(5)])
    for index, wanted in {"0": [0], -1: [4], "::2": [0, 2, 4], "1:3": [1, 2], "-2:": [3, 4], "3:0:-2": [3, 1]}.items():
        read = frames.read_structures(tmp_path / name, index=index)
        assert [atoms.positions[0, 0] for atoms in read] == wanted
        assert frames.place_of(read[0]) == f"{tmp_path / name}, frame {wanted[0]}"
    for index, message in {"5": "numbered 0 to 4", "-6": "selects nothing", "a": "cannot be", "::0": "step"}.items():
        with pytest.raises(InputError, match=message):
            frames.read_structures(tmp_path / name, index=index)


def test_a_disordered_cif_is_refused_by_name(tmp_path):
    frames.write_structures(tmp_path / "a.cif", bulk("Cu"))
    path = save(tmp_path, "b.cif", (tmp_path / "a.cif").read_text().replace("1.0000\n", "0.5\n"))
    with pytest.raises(InputError, match=r"site 0 is disordered \(Cu 0.5\)"):
        frames.read_structures(path)


def test_a_database_gives_its_keys_and_another_programs_is_left_alone(tmp_path):
    ase.db.connect(tmp_path / "a.db").write(bulk("Cu"), dft_energy=-3.5, data={"dft_forces": [[0.0, 0.1, 0.0]]})
    labels = frames.labels_of(frames.read_frames(tmp_path / "a.db")[0])
    assert (labels["energy"], labels["forces"].tolist()) == (-3.5, [[0, 0.1, 0]])
    with closing(sqlite3.connect(tmp_path / "b.db")) as connection:
        connection.execute("create table people (name)")
    before = (tmp_path / "b.db").read_bytes()
    with pytest.raises(InputError, match="no structures"):
        frames.read_structures(tmp_path / "b.db")
    assert (tmp_path / "b.db").read_bytes() == before


def vasprun(energies):
    """A synthetic vasprun.xml of one copper atom under a pressure of 10 kbar."""
    basis = '<crystal><varray name="basis"><v>3 0 0</v><v>0 3 0</v><v>0 0 3</v></varray></crystal>'
    structure = basis + '<varray name="positions"><v>0 0 0</v></varray></structure>'
    text = '<?xml version="1.0"?>\n<modeling><kpoints></kpoints><atominfo><array name="atoms"><set><rc><c>Cu</c></rc>'
    text += f'</set></array></atominfo><structure name="initialpos">{structure}'
    for value in energies:
        energy = f'<energy><i name="e_fr_energy">{value}</i><i name="e_0_energy">{value}</i></energy>'
        text += (
            f'<calculation><scstep>{energy}</scstep><structure>{structure}<varray name="forces"><v>0 0 0</v></varray>'
        )
        text += f'<varray name="stress"><v>10 0 0</v><v>0 10 0</v><v>0 0 10</v></varray>{energy}</calculation>\n'
    return text + "</modeling>"


OUTCAR = """ vasp.6.3.0
 POTCAR:    PAW_PBE Cu 22Jun2005
 POTCAR:    PAW_PBE Cu 22Jun2005
   k-points           NKPTS =      1   k-points in BZ     NKDIM =      1   number of bands    NBANDS=      8
 k-points in reciprocal lattice and weights:
   0.0  0.0  0.0       1.0
   ions per type =               1
   ISPIN  =      1    spin polarized calculation?
----- Iteration    1(   1)  -----
  in kB      10.0    10.0    10.0     1.0     2.0     3.0
      direct lattice vectors                 reciprocal lattice vectors
     3.0  0.0  0.0     0.33  0.0  0.0
     0.0  3.0  0.0     0.0  0.33  0.0
     0.0  0.0  3.0     0.0  0.0  0.33
 POSITION                                       TOTAL-FORCE (eV/Angst)
 -----
      0.0      0.0      0.0         0.1      0.2      0.3
  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)
  -----
  free  energy   TOTEN  =        -3.6 eV

  energy  without entropy=       -3.4  energy(sigma->0) =       -3.5
----- Iteration    2(   1)  -----
"""


def test_an_unfinished_outcar_gives_its_finished_steps_in_ases_convention(tmp_path):
    (atoms,) = frames.read_frames(save(tmp_path, "outcar@1.gz", gzip.compress(OUTCAR.replace("\n", "\r\n").encode())))
    assert atoms.get_potential_energy() == -3.5
    assert atoms.get_stress() / ase.units.GPa == pytest.approx([-1, -1, -1, -0.2, -0.3, -0.1])


def test_an_unfinished_vasprun_says_how_to_read_its_finished_steps(tmp_path):
    path = save(tmp_path, "run.xml", vasprun([-1, -2, -3])[:-400])
    with pytest.raises(InputError, match="--index :2 "):
        frames.read_frames(path)
    assert [atoms.get_potential_energy() for atoms in frames.read_frames(path, index=":2")] == [-1, -2]


def test_a_folder_is_read_in_natural_order_and_each_run_once(tmp_path):
    for run in (10, 2):
        save(tmp_path, f"run{run}/vasprun.xml", vasprun([-run]))
        save(tmp_path, f"run{run}/OUTCAR", OUTCAR)
        frames.write_structures(tmp_path / f"run{run}/POSCAR", bulk("Cu"))
    for name in ("README.md", "INCAR", "slurm-1.out", "._a.xyz", "plot_outcar.py", "split.json"):
        save(tmp_path, name, '{"test": [1]}')
    assert [atoms.get_potential_energy() for atoms in frames.read_frames(tmp_path)] == [-2, -10]
    assert [file.name for file in frames.input_files(tmp_path)] == ["vasprun.xml", "vasprun.xml", "split.json"]
    assert [atoms.get_potential_energy() for atoms in frames.read_frames(tmp_path, format="vasp-out")] == [-3.5] * 2


def test_results_in_a_stated_unit_never_pass_for_ases(tmp_path):
    atoms = bulk("Cu")
    atoms.info["stress_unit"] = "GPa"
    atoms.calc = SinglePointCalculator(atoms, stress=np.arange(1.0, 7))
    ase.io.write(tmp_path / "a.xyz", atoms)
    (read,) = frames.read_structures(tmp_path / "a.xyz")
    assert read.calc is None
    frames.write_structures(tmp_path / "b.xyz", read)
    assert frames.read_frames(tmp_path / "b.xyz")[0].get_stress() == pytest.approx(np.arange(1, 7) * ase.units.GPa)


def test_units_are_understood_however_they_are_stated(tmp_path):
    path = save(tmp_path, "a.xyz", XYZ.replace("energy=", "Energy-Unit=a.u. force-units=Ry/Angstrom energy="))
    atoms = frames.read_frames(path)[0]
    assert (atoms.get_potential_energy(), atoms.get_forces()[0, 0]) == pytest.approx((-1.5 * 27.211386, 1.3605693))


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["mlearn/Mo_test.extxyz.gz", "universal/mptrj-random-1k.xyz.gz"])
def test_clean_files_read_as_ase_reads_them(data, name):
    path = data / "materials" / name
    for ours, theirs in zip(frames.read_frames(path, index=":20"), ase.io.read(path, ":20"), strict=True):
        assert ours == theirs
        assert ours.calc.results.keys() == theirs.calc.results.keys()
        assert all(np.allclose(ours.calc.results[key], value, atol=1e-12) for key, value in theirs.calc.results.items())
