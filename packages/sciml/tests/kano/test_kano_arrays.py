import gzip
import io
import zipfile

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse
from scipy.io import savemat

from heptad.sciml.arrays import read_arrays
from heptad.shared import InputError


def npz(path, array):
    with path.open("wb") as stream:
        np.savez_compressed(stream, a=array, other=np.array([{"not": "read"}]))


def npy(path, array):
    with path.open("wb") as stream:
        np.save(stream, np.asfortranarray(array).astype(array.dtype.newbyteorder(">")))


def matlab_5(path, array):
    savemat(path, {"a": array, "other": "text"}, do_compression=True, appendmat=False)


def matlab_73(path, array):
    """HDF5 behind a header of 512 bytes, with the axes reversed and complex numbers as records."""
    with h5py.File(path, "w", userblock_size=512) as file:
        stored = (
            np.rec.fromarrays([array.T.real, array.T.imag], names="real,imag") if array.dtype.kind == "c" else array.T
        )
        file.create_dataset("a", data=stored).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("other", data=np.array([[104], [105]], "u2")).attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def hdf5(path, array):
    with h5py.File(path, "w") as file:
        file["a"] = array


def netcdf_3(path, array):
    xarray.Dataset({"a": (list("pqr")[: array.ndim], array)}).to_netcdf(path, engine="scipy")


def netcdf_4(path, array):
    xarray.Dataset({"a": (list("pqr")[: array.ndim], array)}).to_netcdf(path, engine="h5netcdf")


WRITERS = [npz, npy, matlab_5, matlab_73, hdf5, netcdf_3, netcdf_4]


@pytest.mark.parametrize("write", WRITERS)
@settings(max_examples=12)
@given(choices=st.data())
def test_an_array_reads_back_in_its_own_shape(write, tmp_path_factory, choices):
    kinds = ["f8", "f4", "i4"] + ["c16"] * (write not in (netcdf_3, netcdf_4))
    array = choices.draw(arrays.arrays(st.sampled_from(kinds), arrays.array_shapes(min_dims=2, max_dims=3)))
    write(path := tmp_path_factory.mktemp("arrays") / "a.dat", array)
    if choices.draw(st.booleans()):
        path.write_bytes(gzip.compress(path.read_bytes()))
    found = read_arrays(path)
    assert found.entries["a"].shape == array.shape
    np.testing.assert_array_equal(found["A"], array, strict=True)


@pytest.mark.parametrize("write", WRITERS)
def test_a_file_that_is_cut_short_is_named(write, tmp_path):
    write(path := tmp_path / "a.dat", np.random.default_rng(0).normal(size=(40, 30)))
    content = path.read_bytes()
    for size in np.linspace(0, len(content) - 200, 12).astype(int):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"a\.dat"):
            read_arrays(path)["a"]


@pytest.mark.parametrize("write", [npz, matlab_5, matlab_73])
def test_objects_and_text_are_not_arrays(write, tmp_path):
    write(path := tmp_path / "a.dat", np.ones((2, 2)))
    with pytest.raises(InputError, match="other is not an array of numbers"):
        read_arrays(path)["other"]


def test_an_oversized_array_is_refused_from_its_header(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(path := tmp_path / "big.npz", "w") as archive:
        archive.writestr("a.npy", header.getvalue())
    with pytest.raises(InputError, match="more than the limit"):
        read_arrays(path)["a"]


def test_matlab_structures_sparse_matrices_and_version_4(tmp_path):
    savemat(path := tmp_path / "a.mat", {"run": {"grid": {"x": [1.0, 2.0]}}, "s": sparse.eye(2, format="csc")})
    np.testing.assert_array_equal(read_arrays(path)["run.grid.x"], [[1, 2]])
    np.testing.assert_array_equal(read_arrays(path)["s"], np.eye(2))
    savemat(path, {"a": [[1.0, 2.0, 3.0]]}, format="4")
    np.testing.assert_array_equal(read_arrays(path)["a"], [[1, 2, 3]])


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_is_unpacked_and_its_times_stay_numbers(engine, tmp_path):
    t = ("t", [0.0, 1.5, 3.0], {"units": "hours since 2000-01-01"})
    encoding = {"a": {"dtype": "i2", "scale_factor": 0.5, "add_offset": 100.0, "_FillValue": -99}}
    dataset = xarray.Dataset({"a": ("t", [100.5, np.nan, 103.0])}, {"t": t})
    dataset.to_netcdf(path := tmp_path / "a.nc", engine=engine, encoding=encoding)
    found = read_arrays(path)
    np.testing.assert_array_equal([found["a"], found["t"]], [[100.5, np.nan, 103], [0, 1.5, 3]])
    assert found.entries["a"].dims == ("t",)


def test_a_missing_key_lists_the_others(tmp_path):
    npy(path := tmp_path / "only.npy", np.ones((2, 3)))
    with pytest.raises(InputError, match=r"has no array 'b'; it holds only \(2, 3\)"):
        read_arrays(path)["b"]
