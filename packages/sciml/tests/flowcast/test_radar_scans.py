"""Many files at once, the command that inspects them, and the services' own files."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyproj
import pytest
from matplotlib.figure import Figure

from heptad.sciml.radar import read_radar, scans
from heptad.sciml.radar.plots import draw_rain
from heptad.sciml.radar.scans import radar_files, read_series
from heptad.shared import InputError

NOON = np.datetime64("2024-05-01T12:00")


def write(folder, minutes, size=4, name=None):
    """Write an FMI file for each minute after noon, with one pixel of no data."""
    paths = []
    for minute in minutes:
        stamp = re.sub(r"\D", "", str(NOON + minute))
        paths.append(folder / (name or f"{stamp}_{size}.pgm"))
        paths[-1].write_bytes(f"P5\n# obstime {stamp}\n{size} 2\n255\n".encode() + b"\xff" + b"\x80" * (2 * size - 1))
    return paths


def minutes(rain):
    return ((rain["time"].values - NOON) / np.timedelta64(1, "m")).tolist()


def test_files_in_any_order_are_sorted_and_gaps_and_repeats_named(tmp_path):
    paths = write(tmp_path, [25, 0, 10, 5]) + write(tmp_path, [5], name="copy.pgm")
    rain = read_radar([*paths, tmp_path])
    assert minutes(rain) == [0, 5, 10, 25] and rain.attrs["interval_s"] == 300
    notes = " ".join(rain.attrs["notes"])
    assert "2 scans are missing: between 2024-05-01 12:10 and 2024-05-01 12:25" in notes
    assert re.search(r"12:05 is in \S+ and again in \S+copy.pgm", notes)


@pytest.mark.parametrize(
    ("times", "step"), [([0, 10, 15], 300), ([0, 5, 15, 25], 300), ([0, 1, *range(5, 60, 5)], 300), ([0, 10**6], None)]
)
def test_the_interval_survives_missing_and_stray_scans(tmp_path, times, step):
    assert read_radar(write(tmp_path, times)).attrs.get("interval_s") == step


def test_other_files_in_a_folder_are_passed_over(tmp_path):
    paths = write(tmp_path, [0, 5])
    (tmp_path / "README").write_text("GRIB files were converted")
    (tmp_path / "._a.pgm").write_bytes(bytes(9))
    assert radar_files(tmp_path) == paths
    np.savez(tmp_path / "mask.npz", mask=[1])
    rain = read_radar(tmp_path)
    assert minutes(rain) == [0, 5] and "mask.npz" in rain.attrs["notes"][-1]


def test_last_leaves_old_files_unopened(tmp_path):
    paths = write(tmp_path, range(0, 150, 5))
    paths[3].write_bytes(b"")
    paths[-4].write_bytes(paths[-4].read_bytes()[:-3])
    assert minutes(read_radar(tmp_path, last=3)) == [135, 140, 145]


def test_last_follows_the_times_inside_when_the_names_mislead(tmp_path):
    for index in range(20):
        write(tmp_path, [-5 * index], name=f"2030010100{index:02}.pgm")
    assert minutes(read_radar(tmp_path, last=2)) == [-5, 0]


def test_an_archive_comes_by_grid_and_stretch_without_its_damaged_files(tmp_path):
    paths = write(tmp_path, [0, 5, 10, 40, 75, 80]) + write(tmp_path, [0, 5], size=6)
    with pytest.raises(InputError, match=r"_4.pgm and \S+_6.pgm are on different grids: 2 × 4 and 2 × 6"):
        read_radar(tmp_path)
    paths[1].write_bytes(paths[1].read_bytes()[:-1])
    (tmp_path / "empty.h5").touch()
    for name, start in (("a", 0), ("b", 600)):
        np.savez(tmp_path / name, code=np.zeros((2, 3, 3), "u1"), time=1714564800 + start + np.array([0, 300]))
    skipped, fractions = [], []
    series = read_series(tmp_path, skipped=skipped, on_progress=lambda fraction, remark: fractions.append(fraction))
    assert [minutes(rain) for rain in series] == [[0, 10, 40], [75, 80], [0, 5], [0, 5], [10, 15]]
    assert [Path(line.split(": ")[0]).name for line in skipped] == ["empty.h5", paths[1].name]
    assert fractions == sorted(fractions) and fractions[-1] == 1
    with pytest.raises(InputError, match=r"empty\.h5: is empty"):
        list(read_series(tmp_path))


def test_a_long_series_comes_in_consecutive_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "SERIES_BYTES", 3 * 8 * 4)
    pieces = read_series(write(tmp_path, range(0, 25, 5)))
    assert [minutes(rain) for rain in pieces] == [[0, 5, 10], [15, 20]]


def test_inspect_counts_and_draws(tmp_path, flowcast):
    write(tmp_path, [0, 5, 15])
    record = flowcast("inspect", tmp_path, "--zr", "200,1.6", "--json", "--plot", tmp_path / "a.png")
    assert (record["shape"], record["no_data"], record["missing_scans"]) == ([3, 2, 4], 3, 1)
    assert record["max_mm_h"] == pytest.approx((10**3.2 / 200) ** (1 / 1.6), rel=1e-5)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "from 2024-05-01 12:05 to 2024-05-01 12:15 UTC, every 5" in flowcast("inspect", tmp_path, "--last", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--unit", "mm"], "always holds dBZ"),
        (["--unit", "inch"], "mm/h, mm or dBZ"),
        (["--interval", "10"], "5 minutes apart"),
        (["--pixel-km", "nan"], "positive"),
        (["--zr", "200"], "two numbers"),
        (["--zr", "1.6,200"], "a > b"),
        (["--event", "0"], "for SEVIR"),
        (["nowhere"], "no such file"),
    ],
)
def test_options_that_cannot_hold_exit_2(tmp_path, flowcast, options, message):
    error = flowcast("inspect", *write(tmp_path, [0, 5]), *options, status=2)
    assert message in error


@pytest.mark.parametrize("north_up", [True, False])
def test_pictures_have_north_on_top_and_tell_no_data_from_dry(north_up):
    axes = Figure().subplots()
    image = draw_rain(axes, [[np.nan, 0], [1, 5]], north_up=north_up)
    colours = image.to_rgba(image.get_array())
    assert axes.yaxis_inverted() == north_up
    assert colours[0, 0, 0] == pytest.approx(0.8) and (colours[0, 1] == 1).all()


def test_listing_files_loads_nothing_heavy():
    code = "import sys, heptad.sciml.radar.scans; print({'numpy', 'xarray', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


# The corner is the outer south-west one: as the files state it, and for MeteoSwiss as its grid is published.
@pytest.mark.real_data
@pytest.mark.parametrize(
    ("pattern", "grid", "most", "mean", "no_data", "pixel_km", "corner"),
    [
        ("mch_gif/*", (640, 710), 7.648 * 12, 0.03305 * 12, 134_628, 1, (3.169, 43.629)),
        ("fmi_pgm/*", (1226, 760), (10**4.05 / 223) ** (1 / 1.53), 0.05153, 226_844, 0.9997, (18.6, 57.93)),
        ("knmi_hdf5/*", (765, 700), 1.28 * 12, 0.0315 * 12, 398_271, 1, (0, 49.362)),
        ("odim_hdf5/*2018*", (2200, 1900), 1205.22, 0.1452, 2_085_857, 2, (-10.4346, 31.7462)),
        ("odim_hdf5/*2024*", (2200, 1900), 205.05, 0.0803, 2_030_438, 2, (-10.4346, 31.7462)),
    ],
)
def test_the_services_files_read_as_published(data, pattern, grid, most, mean, no_data, pixel_km, corner):
    rain = read_radar(min((data / "radar/formats").glob(pattern)))
    assert (rain.shape[1:], int(rain.isnull().sum()), rain.attrs["pixel_km"]) == (grid, no_data, pixel_km)
    np.testing.assert_allclose([rain.max(), rain.mean()], [most, mean], rtol=1e-3)
    edge = rain["x"].values[0] - 500 * pixel_km, rain["y"].values[-1] - 500 * pixel_km
    np.testing.assert_allclose(pyproj.Proj(rain["crs"].attrs["crs_wkt"])(*edge, inverse=True), corner, atol=2e-3)
    assert not any("corners" in note for note in rain.attrs["notes"])


@pytest.mark.real_data
def test_the_awkward_files_say_what_to_do(data, flowcast):
    folder = data / "radar/formats"
    for name, advice in (("dwd_netcdf", "--unit mm"), ("mrms_grib2", "wgrib2")):
        error = flowcast("inspect", folder / name, status=2)
        assert advice in error
    dwd = flowcast("inspect", folder / "dwd_netcdf", "--unit", "mm", "--json")
    assert (dwd["shape"], dwd["pixel_km"], dwd["row_direction"]) == ([25, 190, 228], 1, "south to north")
    assert [dwd["max_mm_h"] / 12, dwd["mean_mm_h"] / 12] == pytest.approx([1.85, 0.04656], rel=1e-3)
    assert dwd["times"][:2] == ["2018-05-20T00:00:00Z", "2018-05-20T00:05:00Z"]
    assert "between 2018-08-24 18:00 and 2024-11-26 01:00" in read_radar(folder / "odim_hdf5").attrs["notes"][0]
