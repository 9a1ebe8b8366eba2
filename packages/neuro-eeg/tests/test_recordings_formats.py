"""Each format gives back the signal, the channels and the events that were written into it."""

import gzip
import json

import edfio
import h5py
import mne
import mne_bids
import numpy as np
import pytest
import scipy.io

from heptad.neuro_eeg.preparation import Preparation, Reading
from heptad.neuro_eeg.recordings import (
    from_epochs,
    input_files,
    iter_trials,
    open_recording,
    read_epochs,
    read_trials,
)
from heptad.shared import InputError

NAMES = ["C3", "Cz", "C4"]
SIGNAL = 20 * np.random.default_rng(0).standard_normal((4, 2000))
ONSETS, LABELS = [2, 5, 8, 11, 14, 17], ["left", "right"] * 3
TRIALS = np.stack([SIGNAL[:3, 100 * onset : 100 * onset + 100] for onset in ONSETS])
SECOND = Preparation(window=(0, 1))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def raw():
    mne.set_log_level("error")
    raw = mne.io.RawArray(SIGNAL * 1e-6, mne.create_info([*NAMES, "ECG"], 100, ["eeg"] * 3 + ["ecg"]))
    return raw.set_annotations(mne.Annotations(ONSETS, 1, LABELS))


def write(raw, path):
    raw.save(path) if path.suffix == ".fif" else raw.export(path)
    return path


@pytest.mark.parametrize(
    ("written", "named"),
    [
        ("a.edf",) * 2,
        ("a.bdf",) * 2,
        ("a_raw.fif",) * 2,
        ("a.set",) * 2,
        *(("a.vhdr", f"a.{e}") for e in ("eeg", "vmrk")),
    ],
)
@pytest.mark.parametrize("change", ["none", "capitals", "gzip"])
def test_every_format_gives_the_trials_that_were_written(raw, tmp_path, written, named, change):
    write(raw, tmp_path / written)
    for file in list(tmp_path.iterdir()):
        if change == "capitals":
            file.rename(file.with_suffix(file.suffix.upper()))
        elif change == "gzip":
            file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
            file.unlink()
    path = tmp_path / named
    path = {"none": path, "capitals": path.with_suffix(path.suffix.upper()), "gzip": tmp_path / f"{named}.gz"}[change]
    trials = read_trials(path, Preparation(events=("left", "right"), window=(0, 1)))
    np.testing.assert_allclose(trials.signals, TRIALS, atol=0.01)
    assert (trials.labels.tolist(), trials.channels, trials.ignored) == (LABELS, tuple(NAMES), ("ECG",))
    assert trials.onsets.tolist() == ONSETS
    assert set(input_files(path)) == set(tmp_path.iterdir())
    assert len(read_trials(tmp_path, trials.preparation)) == 6


def test_brainvision_files_that_were_renamed_still_belong_together(raw, tmp_path):
    write(raw, tmp_path / "old.vhdr")
    for file in list(tmp_path.iterdir()):
        file.rename(file.with_stem("new"))
    np.testing.assert_allclose(
        read_trials(tmp_path / "new.vhdr", Preparation(events="left,right")).signals, TRIALS, atol=0.01
    )


@pytest.mark.parametrize("name", ["a-eve.fif", "a_raw-eve.fif", "a_eve.fif", "a.eve"])
def test_the_events_file_of_a_fif_counts_from_the_start_of_the_acquisition(raw, tmp_path, name):
    raw.set_annotations(None).crop(1).save(tmp_path / "a_raw.fif")
    mne.write_events(tmp_path / name, np.array([[100 * onset, 0, 1 + i % 2] for i, onset in enumerate(ONSETS)]))
    trials = read_trials(tmp_path, Preparation(events={1: "left", 2: "right"}, window=(0, 1)))
    np.testing.assert_allclose(trials.signals, TRIALS, atol=1e-4)
    assert trials.labels.tolist() == LABELS
    assert tmp_path / name in input_files(tmp_path / "a_raw.fif")


def test_annotations_of_a_cropped_raw_keep_their_place(raw):
    np.testing.assert_allclose(read_trials(raw.crop(1.5)).signals, TRIALS, atol=1e-4)


@pytest.mark.parametrize("name", ["a-epo.fif", "a.fif", "a.set"])
def test_files_of_epochs_are_cropped_from_their_own_start(raw, tmp_path, name):
    epochs = mne.Epochs(raw, tmin=-0.5, tmax=1.5, baseline=None, preload=True).set_annotations(None)
    write(epochs, tmp_path / name)
    trials = read_trials(tmp_path / name, SECOND)
    np.testing.assert_allclose(trials.signals, TRIALS, atol=1e-3)
    assert trials.labels.tolist() == LABELS


def test_epochs_carry_whose_each_trial_is_there_and_back(tmp_path):
    known = {"subject": [1, 1, 1, 2, 2, 2], "session": [1, 2, 3] * 2, "split": [0, 1, 2] * 2}
    np.savez(tmp_path / "a.npz", X=TRIALS, y=[0.5, 1.5, 2.5, 3.5, 4.5, 5.5], sfreq=100, ch_names=NAMES, **known)
    epochs, trials = read_epochs(tmp_path / "a.npz", window=[0, 1]), read_trials(tmp_path / "a.npz")
    np.testing.assert_allclose(epochs.get_data(), TRIALS * 1e-6, rtol=1e-6)
    for name in ("labels", "subjects", "sessions", "runs", "split", "onsets", "files"):
        assert getattr(from_epochs(epochs[1:]), name).tolist() == getattr(trials, name)[1:].tolist()
    with pytest.raises(InputError, match="no option windows"):
        read_epochs(tmp_path / "a.npz", windows=(0, 1))


def edf(path, channels, **more):
    signals = [
        edfio.EdfSignal(values, len(values) / 20, label=label, physical_dimension=unit)
        for label, values, unit in channels
    ]
    edfio.Edf(signals, **more).write(path)
    return path


def test_an_edf_with_repeated_names_dummies_and_other_rates_keeps_its_eeg_as_it_is(tmp_path):
    channels = [("T8-P8", SIGNAL[0]), ("-", SIGNAL[1]), ("FP1-F7", SIGNAL[1]), ("-", SIGNAL[2]), ("T8-P8", SIGNAL[0])]
    channels += [("FP1-F7", SIGNAL[2]), ("ECG", np.tile(SIGNAL[3], 4)), ("slow", SIGNAL[3, :20])]
    recording = open_recording(edf(tmp_path / "a.edf", [(*channel, "uV") for channel in channels]))
    assert (recording.channels, recording.sfreq) == (("T8-P8", "Fp1-F7", "Fp1-F7 #2"), 100)
    assert set(recording.ignored) == {"-", "- #2", "T8-P8 #2", "slow", "ECG"}
    assert not recording.raw.preload
    np.testing.assert_allclose(np.hstack(list(recording.pieces(333))), SIGNAL[:3], atol=0.01)


@pytest.mark.parametrize(
    ("unit", "factor", "told"), [("mV", 1e-3, None), ("uv", 1, None), ("", 1, None), ("nV", 1e3, None), ("V", 1, "uV")]
)
def test_units_of_an_edf_become_microvolts(tmp_path, unit, factor, told):
    path = edf(tmp_path / "a.edf", [("Cz", SIGNAL[0] * factor, unit)])
    np.testing.assert_allclose(open_recording(path, Reading(unit=told)).read(), SIGNAL[:1], atol=0.02)
    assert any("implausible" in text for text in open_recording(path).notes) == bool(told)


def test_events_after_a_gap_in_an_edf_stay_on_their_samples(tmp_path):
    marks = [edfio.EdfAnnotation(9.5, 1, "over"), edfio.EdfAnnotation(14, 1, "after")]
    path = edf(tmp_path / "a.edf", [("Cz", SIGNAL[0], "uV")], annotations=marks)
    content = path.read_bytes().replace(b"EDF+C", b"EDF+D")
    for second in range(10, 20):
        for end in (b"\x14\x14", b"\x15"):
            content = content.replace(b"+%d%s" % (second, end), b"+%d%s" % (second + 50, end))
    path.write_bytes(content)
    trials = read_trials(path, SECOND)
    assert trials.labels.tolist() == ["after"]
    np.testing.assert_allclose(trials.signals[0, 0], SIGNAL[0, 1400:1500], atol=0.01)


@pytest.mark.parametrize(
    "name", ["a.edf", "a.bdf", "a.gdf", "a.fif", "a.vhdr", "a.set", "a.npz", "a.mat", "a.csv", "a.xyz"]
)
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 9])
def test_a_damaged_file_is_named(run, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert name in run("inspect", tmp_path / name, status=2)


@pytest.fixture
def bids(raw, tmp_path):
    raw.set_channel_types({"Cz": "eog"}).info["bads"] = ["C4"]
    for subject, session, number in [("01", "a", 1), ("01", "a", 2), ("02", "b", 1)]:
        place = mne_bids.BIDSPath(subject, session, "move", run=number, root=tmp_path / "study", datatype="eeg")
        mne_bids.write_raw_bids(raw, place, event_id={"left": 7, "right": 9}, allow_preload=True, format="EDF")
    (tmp_path / "study/participants.tsv").write_text("participant_id\tage\nsub-01\t31\nsub-02\t58\n")
    write(
        raw,
        mne_bids.BIDSPath("01", task="move", root=tmp_path / "study/derivatives", datatype="eeg").mkdir().directory
        / "x.edf",
    )
    return tmp_path / "study"


def test_bids_gives_subjects_sessions_runs_events_types_and_participants(bids):
    trials = read_trials(bids)
    assert (trials.name, trials.channels, set(trials.ignored)) == ("study", ("C3",), {"Cz", "C4", "ECG"})
    assert list(zip(trials.subjects, trials.sessions, trials.runs.astype(int), strict=True))[::6] == [
        ("01", "a", 1),
        ("01", "a", 2),
        ("02", "b", 1),
    ]
    assert trials.labels.tolist() == LABELS * 3
    assert read_trials(bids, Preparation(events=["7=L"])).labels.tolist() == ["L"] * 9
    aged = read_trials(bids, Preparation(length=10), Reading(participants="age"))
    assert aged.labels.tolist() == ["31"] * 4 + ["58"] * 2
    assert {bids / "participants.tsv", *bids.rglob("*_events.tsv")} <= set(input_files(bids))
    with pytest.raises(InputError, match="no column 'group'; it has age"):
        read_trials(bids, SECOND, Reading(participants="group"))


Y = np.array([0, 1] * 3)
EVENTS = np.c_[100 * np.array(ONSETS), 0 * Y, Y]
CLASSES = {"classes": ["left", "right"]}
LAYOUTS = {
    "usual": {"X": TRIALS, "y": LABELS, "ch_names": NAMES},
    "volts": {"data": TRIALS * 1e-6, "labels": Y, "channels": NAMES, **CLASSES},
    "time first": {"eeg": TRIALS.T, "Y": Y[:, None] + 1, "chan_names": NAMES, **CLASSES},
    "time in the middle": {"odd": TRIALS.transpose(0, 2, 1), "target": np.eye(2)[Y], **CLASSES},
    "signs": {"X": TRIALS, "y": 2 * Y - 1, **CLASSES},
    "codes": {"X": TRIALS, "y": Y + 769, **CLASSES},
    "for a convolution": {"X": TRIALS[:, None] / 4, "scale": 4, "y": LABELS},
    "parts": {"X_train": TRIALS[:4], "y_train": LABELS[:4], "X_test": TRIALS[4:], "y_test": LABELS[4:]},
    "continuous": {"signal": SIGNAL[:3].T, "onsets": np.array(ONSETS, float), "y": LABELS},
}


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_of_arrays_give_the_same_trials(tmp_path, name, layout):
    values = LAYOUTS[layout] | {"Fs": 100}
    scipy.io.savemat(tmp_path / name, values) if name == "a.mat" else np.savez(tmp_path / name, **values)
    trials = read_trials(tmp_path / name, SECOND)
    np.testing.assert_allclose(trials.signals, TRIALS, atol=1e-4)
    assert (trials.labels.tolist(), trials.name) == (LABELS, "a")
    again = next(iter_trials(tmp_path / name, Preparation.from_json(json.loads(json.dumps(vars(trials.preparation))))))
    assert np.array_equal(again.signals, trials.signals)


def test_matlab_counts_samples_from_one_and_python_from_zero(tmp_path):
    runs = [{"X": SIGNAL[:3].T, "trial": EVENTS[:, 0] + 1, "y": Y + 1, "fs": 100, **CLASSES}] * 2
    scipy.io.savemat(tmp_path / "a.mat", {"data": np.array(runs, object)})
    np.savez(tmp_path / "a.npz", data=SIGNAL[:3], events=EVENTS, sfreq=100, **CLASSES)
    np.testing.assert_allclose(read_trials(tmp_path / "a.npz", SECOND).signals, TRIALS, atol=1e-4)
    trials = read_trials(tmp_path / "a.mat", SECOND)
    np.testing.assert_allclose(trials.signals[6:], TRIALS, atol=1e-4)
    assert (trials.labels.tolist(), len(set(trials.runs))) == (LABELS * 2, 2)


def test_matlab_7_3_is_read_in_matlabs_order_of_axes(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        for name, values in {"X": TRIALS.T, "y": Y[None] * 1.0, "fs": [[100.0]]}.items():
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.testing.assert_allclose(read_trials(tmp_path / "a.mat").signals, TRIALS, atol=1e-4)


def test_ambiguous_axes_are_named_and_can_be_stated(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": TRIALS[:3].transpose(1, 2, 0), "y": Y[:3], "fs": 100})
    with pytest.raises(InputError, match=r"ambiguous; pass --axes .*channels,time,trials"):
        read_trials(tmp_path / "a.mat")
    trials = read_trials(tmp_path / "a.mat", reading=Reading(axes="channels,time,trials"))
    np.testing.assert_allclose(trials.signals, TRIALS[:3], atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sfreq": None}, "pass --sfreq"),
        ({"sfreq": np.nan}, "rate nan"),
        ({"y": Y[:5]}, "does not fit 5 labels"),
        ({"y": np.array(LABELS, object)}, "never unpickled"),
        ({"y": None}, "nothing labels the trials"),
        ({"subject": [1, 2]}, "one entry for each of the 6 trials"),
        ({"split": Y + 5}, "split '5' is none of"),
        ({"X": TRIALS * np.nan}, "dropped 6 trials with missing samples"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_with_the_cause(tmp_path, change, message):
    values = {"X": TRIALS, "y": Y, "sfreq": 100} | change
    np.savez(tmp_path / "a.npz", **{name: value for name, value in values.items() if value is not None})
    with pytest.raises(InputError, match=message):
        read_trials(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("limit", "name"),
    [("arrays.MOST_BYTES", "a.npz"), ("reader.MOST_VALUES", "a.npz"), ("staging.MOST_UNPACKED", "a.npz.gz")],
)
def test_size_limits_hold(tmp_path, monkeypatch, limit, name):
    np.savez_compressed(tmp_path / "a.npz", X=TRIALS, y=Y, sfreq=100)
    (tmp_path / "a.npz.gz").write_bytes(gzip.compress((tmp_path / "a.npz").read_bytes()))
    monkeypatch.setattr(f"heptad.neuro_eeg.recordings.{limit}", 1000)
    with pytest.raises(InputError, match="limit of 1,000"):
        read_trials(tmp_path / name)


def test_inspect_reports_and_draws_and_never_writes_over_an_input(run, raw, tmp_path):
    raw.apply_function(lambda values: 0 * values, picks=["Cz"]).annotations.append(3, 0, r"$\bad{")
    record = run("inspect", write(raw, tmp_path / "a_raw.fif"), "--json", "--plot", tmp_path / "a.png")
    assert (record["channels"], record["ignored"], record["flat"]) == (NAMES, ["ECG"], ["Cz"])
    assert (record["sfreq"], record["samples"], record["events"]) == (100, 2000, {"left": 3, "right": 3, r"$\bad{": 1})
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "ECG (its type is ecg)" in run("inspect", tmp_path / "a_raw.fif")
    (tmp_path / "link.png").symlink_to(tmp_path / "a_raw.fif")
    assert "also an input" in run("inspect", tmp_path / "a_raw.fif", "--plot", tmp_path / "link.png", status=2)


def test_a_folder_gives_its_recordings_with_their_hypnograms_and_passes_over_results(tmp_path):
    edf(tmp_path / "SC4001E0-PSG.edf", [("EEG Fpz-Cz", SIGNAL[0], "uV")])
    stages = [
        edfio.EdfAnnotation(0, 8, "W"),
        edfio.EdfAnnotation(8, 8, "N1"),
        edfio.EdfAnnotation(16, 900, "Sleep stage ?"),
    ]
    edfio.Edf([], annotations=stages).write(tmp_path / "SC4001EC-Hypnogram.edf")
    np.savez(tmp_path / "embeddings.npz", X=SIGNAL)
    trials = read_trials(tmp_path, Preparation(length=4))
    assert (trials.channels, trials.labels.tolist()) == (("Fpz-Cz",), ["W", "W", "N1", "N1"])
    assert "Not taken for recordings: embeddings.npz." in trials.notes


def test_epochs_that_were_given_no_channel_types_are_eeg():
    epochs = mne.EpochsArray(TRIALS * 1e-6, mne.create_info(NAMES, 100), verbose="error")
    np.testing.assert_allclose(from_epochs(epochs).signals, TRIALS, atol=1e-4)


def test_an_eeglab_epoch_is_labelled_by_the_event_at_its_time_zero(raw, tmp_path):
    write(mne.Epochs(raw, tmin=-0.5, tmax=1.49, baseline=None, preload=True).set_annotations(None), tmp_path / "a.set")
    values = scipy.io.loadmat(tmp_path / "a.set")
    events = [(kind, 200.0 * i + at, i + 1) for i, label in enumerate(LABELS) for kind, at in ((label, 51), ("rt", 90))]
    values["event"] = np.array(events, [(field, object) for field in ("type", "latency", "epoch")])
    epochs = [
        tuple(np.array(cell, object) for cell in ([2 * i + 1, 2 * i + 2], [label, "rt"], [0, 390]))
        for i, label in enumerate(LABELS)
    ]
    values["epoch"] = np.array(epochs, [(field, object) for field in ("event", "eventtype", "eventlatency")])
    scipy.io.savemat(
        tmp_path / "a.set", {name: value for name, value in values.items() if name[0] != "_"}, appendmat=False
    )
    assert set(mne.read_epochs_eeglab(tmp_path / "a.set").event_id) == {"left/rt", "right/rt"}
    assert read_trials(tmp_path / "a.set").labels.tolist() == LABELS
