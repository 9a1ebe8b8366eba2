"""The real files read as their README says."""

from collections import Counter

import mne
import numpy as np
import pytest

from heptad.neuro_eeg.preparation import Preparation
from heptad.neuro_eeg.recordings import open_recording, read_trials
from heptad.neuro_eeg.splits import with_split

pytestmark = pytest.mark.real_data
GDF = "formats/record-[2012.07.06-19.02.16].gdf"
CODES = dict.fromkeys(["33024", "33025", "33026", "33027"], 8)
# file: the channels in all, those ignored, the rate, the samples, and events that it must have
ROWS = {
    **{f"eegmmidb/S001R{run}.edf": (64, [], 160, 20_000, {"T0": 15}) for run in ("06", "10", "14")},
    GDF: (8, [], 256, 57_024, CODES | {"32779": 32}),
    "formats/muse_p300_subject1_run1.csv": (5, ["Right AUX"], 256, 30_732, {"1": 165, "2": 32}),
    **{f"formats/test_NO.{end}": (65, ["EMGright", "EMGleft"], 5000, 2238, {}) for end in ("vhdr", "vmrk", "eeg")},
    "formats/test_bdf_stim_channel.bdf": (4, ["Status"], 500, 5000, {"1": 7, "2": 1, "4": 1}),
    **{f"formats/test_raw_chanloc.{end}": (61, [], 128, 385, {"boundary": 1}) for end in ("set", "fdt")},
}


def test_no_raw_file_is_without_a_row(data):
    assert {f"{path.parent.name}/{path.name}" for path in data.glob("eeg/*/*")} == set(ROWS)


@pytest.mark.parametrize("name", ROWS)
def test_each_raw_file_reads_as_its_row_says(run, data, name):
    record, (channels, ignored, sfreq, samples, events) = run("inspect", data / "eeg" / name, "--json"), ROWS[name]
    assert (len(record["channels"]) + len(ignored), record["ignored"]) == (channels, ignored)
    assert (record["sfreq"], record["samples"]) == (sfreq, samples)
    assert events.items() <= record["events"].items()
    assert record["flat"] == ["Fp1"] * ("chanloc" in name)
    assert ("implausible" in run.stderr) == (name == GDF)
    if name.endswith((".edf", ".gdf", ".vhdr", ".bdf", ".set")):
        volts = mne.io.read_raw(data / "eeg" / name, verbose="error").get_data()[: len(record["channels"])]
        np.testing.assert_allclose(open_recording(data / "eeg" / name).read(), volts * 1e6, rtol=1e-12)


def test_the_three_motor_runs_give_their_imagined_movements(data):
    trials = read_trials(data / "eeg/eegmmidb", Preparation(events="T1=fists,T2=feet"))
    assert (Counter(trials.labels), trials.channels[0], trials.seconds) == ({"fists": 21, "feet": 24}, "FC5", 4.1)
    assert with_split(trials, by_subject=False, test=True).split.tolist() == [0] * 15 + [1] * 15 + [2] * 15


def test_the_gdf_gives_the_32_trials_of_the_ssvep_set(data):
    trials = read_trials(data / "eeg" / GDF, Preparation(window=(0.5, 5.5)))
    assert Counter(trials.labels) == CODES
    # That set was cut from FIF files, whose events lie one sample later than MNE puts the GDF's.
    stored = read_trials(data / "eeg/ssvep_exo.npz").signals[:32]
    np.testing.assert_allclose(trials.signals[..., 1:], stored[..., :-1], atol=2e-5)


def test_the_muse_file_gives_the_trials_of_the_p300_set(data):
    steps = Preparation(window=(0, 1), band=(1, 30), events="1=nontarget,2=target")
    trials = read_trials(data / "eeg/formats/muse_p300_subject1_run1.csv", steps)
    stored = read_trials(data / "eeg/muse_p300.npz").take(slice(197))
    assert trials.labels.tolist() == stored.labels.tolist()
    np.testing.assert_allclose(trials.signals[..., ::2], stored.signals, atol=0.051)


@pytest.mark.parametrize(
    ("name", "steps", "shape", "subjects", "split"),
    [
        ("bci_iv_2b", {"window": (0.5, 4)}, (5400, 3, 448), 9, [2592, 648, 2160]),
        ("ssvep_exo", {}, (768, 8, 1280), 12, [288, 96, 384]),
        ("muse_p300", {}, (4087, 4, 128), 4, [2339, 780, 968]),
        ("eegmat", {"length": 4}, (960, 19, 512), 32, [600, 120, 240]),
    ],
)
def test_the_labelled_sets_are_accepted_as_they_are(data, name, steps, shape, subjects, split):
    trials = read_trials(data / f"eeg/{name}.npz", Preparation(**steps))
    assert (trials.name, trials.signals.shape, len(set(trials.subjects))) == (name, shape, subjects)
    assert np.bincount(trials.split).tolist() == split
    assert with_split(trials, by_subject=False, test=True) is trials
    with np.load(data / f"eeg/{name}.npz") as file:
        last = file["X"][-1].reshape(-1, shape[1], file["X"].shape[-1])[-1, :, -shape[2] :] * file["scale"]
    np.testing.assert_allclose(trials.signals[-1], last, rtol=1e-6)


def test_the_sleep_set_gives_its_stages_at_one_rate(data):
    trials = read_trials(data / "eeg/dreams_sleep.npz")
    assert Counter(trials.labels) == {"W": 81, "N1": 65, "N2": 426, "N3": 129, "REM": 7}
    assert (trials.sfreq, trials.seconds, len(set(trials.subjects))) == (200, 20, 8)
