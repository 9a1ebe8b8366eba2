import gzip
from contextlib import suppress
from itertools import permutations
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat
from scipy.sparse import csc_array

from heptad.interp_dynamics.input_dsa import read_recording
from heptad.interp_dynamics.input_dsa.readers.groups import read_groups
from heptad.shared.errors import InputError

Y, U = np.split(np.random.default_rng(0).standard_normal((4, 12, 5)), [3], axis=2)
LENGTHS = [12, 7, 9, 12]
RAGGED_Y, RAGGED_U = ([trial[:T] for trial, T in zip(part, LENGTHS, strict=True)] for part in (Y, U))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def holds(recording, outputs, inputs):
    for found, wanted in ((recording.outputs, outputs), (recording.inputs, inputs)):
        assert [trial.shape for trial in found] == [np.shape(trial) for trial in wanted]
        np.testing.assert_array_equal(np.vstack(found), np.vstack(wanted))


def saved(path, **arrays):
    np.savez(path, **arrays) if path.suffix == ".npz" else savemat(path, arrays)
    return path


def cells(trials):
    made = np.empty(len(trials), object)
    for k, trial in enumerate(trials):
        made[k] = trial
    return made


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_arrays_in_their_usual_layouts(tmp_path, name):
    def read(**arrays):
        return read_recording(saved(tmp_path / name, **arrays))

    holds(read(outputs=Y, inputs=U), Y, U)
    holds(read(Y=Y[0], u=U[0]), Y[:1], U[:1])
    holds(read(outputs=Y[0], inputs=U[0, :, 0]), Y[:1], U[:1, :, :1])
    holds(read(outputs=Y, inputs=U[..., 0]), Y, U[..., :1])
    holds(read(outputs=Y, inputs=U[0]), Y, [U[0]] * 4)
    single = saved(tmp_path / name, outputs=Y[..., 0], inputs=U[..., 0])
    holds(read_recording(single, axes="trials,time"), Y[..., :1], U[..., :1])
    holds(read(outputs=Y, inputs=U, lengths=LENGTHS), RAGGED_Y, RAGGED_U)
    stacked = {"outputs": np.vstack(RAGGED_Y), "inputs": np.vstack(RAGGED_U)}
    holds(read(**stacked, lengths=LENGTHS), RAGGED_Y, RAGGED_U)
    holds(read(**stacked, trial=np.repeat([3, 1, 2, 7], LENGTHS)), RAGGED_Y, RAGGED_U)
    padding = np.where(np.arange(12) < np.array(LENGTHS)[:, None], 1, np.nan)[..., None]
    holds(read(outputs=Y * padding, inputs=U * padding), RAGGED_Y, RAGGED_U)
    many = {"outputs": 3 * RAGGED_Y, "inputs": 3 * RAGGED_U}
    holds(read(**{f"{key}_{k}": trial for key in many for k, trial in enumerate(many[key])}), *many.values())


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_order_of_axes_can_be_named(tmp_path, order):
    path = saved(tmp_path / "a.mat", rates=Y.transpose(order), light=U.transpose(order))
    axes = ",".join(["trials", "time", "channels"][k] for k in order)
    holds(read_recording(path, outputs="rates", inputs="Light", axes=axes), Y, U)


def test_matlab_cells_structs_and_sparse_counts(tmp_path):
    path = tmp_path / "a.mat"
    holds(read_recording(saved(path, outputs=cells(RAGGED_Y), inputs=cells(RAGGED_U))), RAGGED_Y, RAGGED_U)
    holds(read_recording(saved(path, outputs=cells(list(Y)), inputs=cells(list(U[..., :1])))), Y, U[..., :1])
    holds(read_recording(saved(path, data={"outputs": csc_array(Y[0]), "inputs": U[0]})), Y[:1], U[:1])
    trials = np.array(list(zip(RAGGED_Y, RAGGED_U, strict=True)), [("y", object), ("u", object)])
    holds(read_recording(saved(path, trials=trials)), RAGGED_Y, RAGGED_U)


def test_matlab_7_3_keeps_its_axes(tmp_path):
    path = tmp_path / "a.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in (("outputs", Y), ("inputs", U)):
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    holds(read_recording(path), Y, U)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"rates": Y}, "has no array 'outputs'.*'rates'"),
        ({"outputs": Y[0].T, "inputs": U[0].T}, "--axes channels,time"),
        ({"outputs": Y, "inputs": U[:, :5]}, "do not agree"),
        ({"outputs": cells(RAGGED_Y)}, "never unpickled"),
        ({"outputs": Y, "inputs": U, "lengths": [12, 13, 2, 2]}, "number of steps"),
        ({"outputs": np.array(["a", "b"])}, "real numbers"),
    ],
)
def test_arrays_that_are_unclear_get_a_message(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        read_recording(saved(tmp_path / "a.npz", **arrays))


@pytest.mark.parametrize("name", ["cut.npz", "cut.mat"])
@given(share=st.floats(0, 0.99))
def test_a_file_cut_short_is_refused(folder, name, share):
    content = saved(folder / name, inputs=U, outputs=Y).read_bytes()
    (folder / name).write_bytes(content[: int(share * len(content))])
    with pytest.raises(InputError):
        read_recording(folder / name)


@given(
    st.lists(st.integers(2, 6), min_size=1, max_size=3),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), (" ", ".")]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.permutations(range(5)),
    st.booleans(),
    st.integers(-8, 8),
)
def test_a_table_reads_alike_however_it_was_saved(folder, lengths, marks, newline, encoding, order, packed, power):
    rng = np.random.default_rng(len(lengths))
    trials = [rng.standard_normal((T, 3)) * 10.0**power for T in lengths]
    rows = [["Trial", "Time", "u1", "größe", "rate"]]
    rows += [[k + 1, t / 4, *row] for k, trial in enumerate(trials) for t, row in enumerate(trial.tolist())]
    text = newline.join(marks[0].join(str(row[k]).replace(".", marks[1]) for k in order) for row in rows)
    path = folder / ("a.csv.gz" if packed else "a.csv")
    path.write_bytes(gzip.compress(text.encode(encoding)) if packed else text.encode(encoding))
    found, outputs = read_recording(path), [k - 2 for k in order if k > 2]
    holds(found, [trial[:, outputs] for trial in trials], [trial[:, :1] for trial in trials])
    assert (found.interval, found.input_names) == (0.25, ("u1",))


@given(
    st.text('0123456789,;.\t\n"-# eu1ytime:', max_size=60), st.sampled_from(["", "time,u,y\n", "trial;u;y\n1;2;3\n"])
)
def test_any_text_is_read_or_refused(folder, text, start):
    (folder / "any.csv").write_text(start + text)
    with suppress(InputError):
        found = read_recording(folder / "any.csv")
        assert 0 < found.steps <= (start + text).count("\n")


@pytest.mark.parametrize(
    ("text", "options", "outputs", "inputs"),
    [
        (",u,a\n0,1,2\n1,3,4\n", {}, [[[2], [4]]], [[[1], [3]]]),
        ("Rig 2\n\ntime,u,y\ns,V,mm\n0,1,2\n1,3,4\n", {}, [[[2], [4]]], [[[1], [3]]]),
        ("# t u y\n0  1 2\n1 3  4\n", {}, [[[2], [4]]], [[[1], [3]]]),
        ("t,u,y\n1,3,4\n0,1,2\n", {}, [[[2], [4]]], [[[1], [3]]]),
        ("t,u,y\n0,1,2\n1,3,4\n0,5,6\n1,7,8\n", {}, [[[2], [4]], [[6], [8]]], [[[1], [3]], [[5], [7]]]),
        ("t,u,y\n0,1,2\n1,3,4\n2,5,6\n9,7,8\n", {}, [[[2], [4], [6]], [[8]]], [[[1], [3], [5]], [[7]]]),
        ("trial,u,y\nA,1,2\n,3,4\nB,5,6\n", {}, [[[2], [4]], [[6]]], [[[1], [3]], [[5]]]),
        ("date,u,y\n2020-01-01 10:00,TRUE,2\n2020-01-01 10:01,FALSE,\n", {}, [[[2], [np.nan]]], [[[1], [0]]]),
        ("x,y,force\n1,2,3\n4,5,6\n", {"inputs": "Force"}, [[[1, 2], [4, 5]]], [[[3], [6]]]),
        ("c1,c2,v (V),note\n1,2,3,a\n4,5,6,b\n", {"inputs": "v", "outputs": "c*"}, [[[1, 2], [4, 5]]], [[[3], [6]]]),
    ],
)
def test_tables_as_people_keep_them(tmp_path, text, options, outputs, inputs):
    (path := tmp_path / "a.csv").write_text(text)
    holds(read_recording(path, **options), outputs, inputs)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,2\n3,4\n", {}, "row of column names"),
        ("t,u,y\n0,1,2\n1,1,2\n1,1,2\n2,1,2\n", {}, "line 4.*even, rising"),
        ("u,y\n1,2\n3,high\n", {}, "line 3"),
        ("u,y\n1,2\n3\n4,5\n", {}, "line 3: ends before the column 'number 2'"),
        ("u,y\n1,2\n", {"inputs": "v"}, "no column 'v'; it has 'u', 'y'"),
        ("u,y\n1,2\n", {"inputs": "u", "outputs": "u"}, "both"),
        ("u,y\n1,2\n", {"bin": 0.1}, "--bin does not apply"),
    ],
)
def test_tables_that_are_unclear_get_a_message(tmp_path, text, options, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recording(path, **options)


def test_groups_find_files_by_the_end_of_their_paths(tmp_path):
    (table := tmp_path / "groups.csv").write_text("File;Condition\nday1\\a.npz;Drug\nday2/a;None\nZoë;drug\nc;\n")
    files = [Path("/x/day2/a.npz"), Path("/x/day1/a.npz"), Path("zoe\u0308.csv.gz")]
    assert read_groups(table, files) == ["None", "Drug", "Drug"]
    for name, message in (("c.npz", "no group"), ("d.npz", "no row for d.npz")):
        with pytest.raises(InputError, match=message):
            read_groups(table, [Path(name)])


def test_a_session_of_clicks(tmp_path):
    counts = np.arange(14).reshape(2, 7)
    trials = [
        {"spiketrains": cells(list(counts)), "clicktimes": {"L": 0.0, "R": [0, 0.01, 0.03, 0.065]}, "ntimesteps": 7},
        {"spiketrains": cells(list(counts[:, :4])), "clicktimes": {"L": [0, 0.02], "R": 0.0}, "ntimesteps": 4},
    ]
    path = saved(tmp_path / "rat.mat", trials=cells(trials), neurons=cells([{"brainarea": a} for a in ("M1", "FOF")]))
    holds(read_recording(path), [[[3, 24], [12, 33]], [[3, 24]]], [[[1, 2], [0, 1]], [[2, 1]]])
    part = read_recording(path, outputs="fof", inputs="right", bin=0.02, span=(0.02, 0.06))
    holds(part, [[[19], [23]], [[19]]], [[[1], [0]], [[0]]])
    with pytest.raises(InputError, match="multiple"):
        read_recording(path, bin=0.025)


@pytest.mark.real_data
def test_a_real_rat_session_keeps_every_spike(data):
    path = data / "interp/rat_clicks/T176_2018_05_04.mat"
    found, trials = read_recording(path, bin=0.01), loadmat(path, simplify_cells=True)["trials"]
    assert (len(found.outputs), len(found.output_names)) == (448, 67)
    for y, u, trial in zip(found.outputs, found.inputs, trials, strict=True):
        np.testing.assert_array_equal(y.T, np.array(list(trial["spiketrains"])))
        assert list(u.sum(0)) == [(np.ravel(trial["clicktimes"][side]) < len(y) / 100).sum() for side in "LR"]
