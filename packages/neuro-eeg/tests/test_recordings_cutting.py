"""From a signal to trials: events, windows, filters, references, channels, and what `predict` applies again."""

import tracemalloc
from dataclasses import replace

import mne
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import butter, filtfilt, iirnotch, sosfiltfilt

from heptad.neuro_eeg.channels import Montage, channel_key, why_not_eeg
from heptad.neuro_eeg.preparation import Preparation, Reading
from heptad.neuro_eeg.recordings import iter_trials, read_trials, recording
from heptad.neuro_eeg.trials import join
from heptad.shared import InputError

NAMES = ("C3", "Cz", "C4")
SIGNAL = 20 * np.random.default_rng(0).standard_normal((4, 128 * 60))
CUES = [(onset, 0, "ab"[number % 2]) for number, onset in enumerate(range(2, 56, 5))]


def make(marks=CUES, signal=SIGNAL[:3], names=NAMES, sfreq=128, kinds="eeg"):
    raw = mne.io.RawArray(signal * 1e-6, mne.create_info(list(names), sfreq, kinds), verbose="error")
    return raw.set_annotations(mne.Annotations(*zip(*marks, strict=True))) if marks else raw


def read(source, **steps):
    return read_trials(source, Preparation(**steps))


@pytest.mark.parametrize(
    ("key", "spellings"),
    [
        ("FC5", ["Fc5.", " fc5", "EEG FC5", "EEG.FC5"]),
        ("FP1", ["EEG Fp1-Ref", "Fp1-A1", "EEG FP1-LE", "Fp1:M2", "POL Fp1", "Fp1-AVG"]),
        ("T7", ["T3", "EEG T3-REF", "T7.."]),
        ("F7-T7", ["F7-T3", "EEG f7-t7", "F7 - T3"]),
        ("A1-A2", ["A1-A2"]),
    ],
)
def test_spellings_of_one_electrode_share_a_key(key, spellings):
    assert set(map(channel_key, spellings)) == {key}


@given(
    st.lists(
        st.lists(st.sampled_from([*["EEG", "T3", "t7", "Fp1", "A1", "REF", "-", ".", "#2", "ß"], " "]), max_size=5).map(
            "".join
        ),
        max_size=6,
    )
)
def test_keys_are_their_own_keys_and_distinct_within_a_file(spellings):
    keys = [channel_key(name) for name in Montage.of(spellings).names]
    assert list(map(channel_key, keys)) == keys
    assert len(set(keys)) == len(spellings)


def test_t3_and_t7_in_one_file_are_told_apart_in_any_order():
    assert (Montage.of(["T3", "T7"]).names, Montage.of(["T7", "T3"]).names) == (("T3 #2", "T7"), ("T7", "T3 #2"))


def test_other_signals_are_known_by_name_and_electrodes_are_not():
    others = "ECG|EEG EKG1-REF|HEOG|EOG-left|EMGright|Right AUX|Status|Acc_X|EXG3|Resp oro-nasal|SpO2|-|STI 014"
    assert all(map(why_not_eeg, others.split("|")))
    assert not any(
        map(why_not_eeg, ["Fp1", "M1", "A2", "17", "E12", "EEG 001", "EXG Channel 0", "Fpz-Cz", "LAH3", "ch1", "CB1"])
    )


def test_a_window_counts_samples_from_its_event():
    trials = read(make(), window=(0.5, 4))
    np.testing.assert_allclose(trials.signals[1], SIGNAL[:3, 7 * 128 + 64 : 7 * 128 + 512], atol=1e-4)
    assert (trials.onsets[1], trials.tmin, trials.preparation.events) == (7.5, 0.5, ("a", "b"))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({}, "Pass --window"),
        ({"events": "a,c", "window": (0, 1)}, "no event is called c; the events are a, b"),
        ({"window": (0, 500)}, "dropped 11 trials over the recording's start or end"),
        ({"window": (0, 1), "reject": 1}, "exceeds 1 µV"),
        ({"window": (0, 1), "channels": "Oz"}, "no channel Oz; it has C3, Cz, C4"),
        ({"window": (0, 1), "reference": "M1"}, "no channel M1 for the reference"),
        ({"window": (0, 1), "length": 2}, "longer than --window"),
        ({"window": (1, 0)}, "must end after"),
        ({"window": (0, 1), "band": (30, 8)}, "low and then a high"),
        ({"window": (0, 1), "band": (80, 90)}, "above the 64 Hz"),
        ({"length": 1e-4}, "cannot be cut"),
    ],
)
def test_a_preparation_that_cannot_work_says_why(steps, message):
    with pytest.raises(InputError, match=message):
        read(make(), **steps)


def test_trials_over_bad_stretches_gaps_holes_and_ends_are_dropped_and_counted():
    signal = SIGNAL[:3].copy()
    signal[1, 18 * 128] = np.nan
    marks = [*CUES, (59.5, 0, "a"), (7.5, 1, "BAD_blink"), (13, 0, "boundary"), (24, 3, "BAD_between")]
    trials = read(make(marks, signal), window=(0, 2), band=(1, 30))
    assert trials.onsets.tolist() == [2, 22, 27, 32, 37, 42, 47, 52]
    assert np.isfinite(trials.signals).all()
    assert sum("dropped 1 trial " in text for text in trials.notes) == 4


@pytest.mark.parametrize("piece", [500, 1 << 21])
def test_filters_equal_those_of_the_whole_signal_whatever_the_piece(monkeypatch, piece):
    monkeypatch.setattr(recording, "PIECE", piece)
    signal = SIGNAL[:3] + 5000
    whole = sosfiltfilt(butter(4, (2, 40), "bandpass", fs=128, output="sos"), filtfilt(*iirnotch(50, 30, 128), signal))
    pieces = list(iter_trials(make([], signal), Preparation(length=1, band=(2, 40), notch=50)))
    np.testing.assert_allclose(np.hstack(list(join(pieces).signals)), whole, atol=2e-5)
    assert (len(pieces) > 1) == (piece == 500)


def test_a_step_at_a_boundary_does_not_ring_into_the_trials_beside_it():
    signal = SIGNAL[:3] + 1e4 * (np.arange(SIGNAL.shape[1]) >= 30 * 128)
    trials = read_trials(make([(30, 0, "EDGE boundary")], signal), Preparation(length=2, band=(1, 30)), labelled=False)
    assert len(trials) == 30
    assert np.abs(trials.signals).max() < 200


def test_memory_does_not_grow_with_a_recordings_length(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PIECE", 1 << 15)
    peaks = []
    for repeats in (1, 6, 60):
        make([], np.tile(SIGNAL[:3], repeats)).save(
            tmp_path / "a.fif", buffer_size_sec=20, overwrite=True, verbose="error"
        )
        tracemalloc.start()
        assert sum(map(len, iter_trials(tmp_path / "a.fif", Preparation(length=4, band=(4, 30))))) == 15 * repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_long_annotations_give_consecutive_windows():
    raw = make([(0, 0, "lights off"), (1, 9, "wake"), (10, 45, "sleep")])
    trials = read(raw, length=4)
    assert trials.onsets.tolist() == [1, 5, *range(10, 51, 4)]
    assert trials.labels.tolist() == ["wake"] * 2 + ["sleep"] * 11
    with pytest.raises(InputError, match="last 9 to 45 s; pass --length"):
        read(raw)


@pytest.mark.parametrize("code", ["1", "S1", "s 1", "Stimulus/S  1"])
def test_brainvision_events_answer_to_their_short_names(code):
    raw = make([(1, 0, "Stimulus/S  1"), (3, 0, "Stimulus/S 11"), (5, 0, "Response/R  1")])
    assert read(raw, events=[f"{code}=go"], window=(0, 1)).onsets.tolist() == [1]


def test_a_stimulus_channel_gives_the_events_that_mne_finds(monkeypatch):
    monkeypatch.setattr("heptad.neuro_eeg.recordings.raws.PIECE", 4 * 1001)
    codes = np.zeros(SIGNAL.shape[1])
    codes[1000:1005], codes[2000:2004], codes[3000:3003], codes[3003:3006] = 1, 2, 3, 1
    raw = make([], np.vstack([SIGNAL[:3], codes * 1e6]), [*NAMES, "STI 014"], kinds=["eeg"] * 3 + ["stim"])
    trials, found = read(raw, window=(0, 1)), mne.find_events(raw, verbose="error")
    assert ((trials.onsets * 128).tolist(), trials.labels.astype(int).tolist()) == (found[:, 0].tolist(), [1, 2, 3])


def test_more_channels_at_prediction_change_neither_the_reference_nor_the_rejection():
    trained = read(make(), window=(0, 2), reference="average", reject=80, band=(1, 40))
    assert (trained.preparation.reference, 0 < len(trained) < len(CUES)) == (NAMES, True)
    np.testing.assert_allclose(trained.signals.sum(1), 0, atol=1e-4)
    wider = make(CUES, np.vstack([100 * SIGNAL[3], SIGNAL[2::-1]]), ["Oz", "EEG C4-Ref", "CZ", "c3."])
    again = join(list(iter_trials(wider, trained.preparation, needs=NAMES)))
    np.testing.assert_allclose(again.pick(NAMES).signals, trained.signals, atol=1e-4)
    fewer = next(iter_trials(make(CUES, SIGNAL[:2], NAMES[:2]), trained.preparation, needs=NAMES))
    assert fewer.missing(NAMES) == ["C4"]


def test_a_recording_without_the_stored_events_is_cut_into_consecutive_windows():
    trials = read_trials(make([(1, 0, "other")]), read(make(), window=(0.5, 4.5)).preparation, labelled=False)
    assert (trials.onsets.tolist(), set(trials.labels)) == (list(range(0, 60, 4)), {""})
    assert "consecutive windows of 4 s" in trials.notes[0]
    with pytest.raises(InputError, match="--length"):
        read_trials(make([]), labelled=False)


@pytest.mark.parametrize("steps", [{"window": (0.5, 4)}, {"window": (-1, 3), "length": 2}])
def test_a_stored_window_is_not_applied_twice_to_arrays_that_are_cut_already(tmp_path, steps):
    trials = read(make(), **steps)
    np.savez(tmp_path / "a.npz", X=trials.signals, sfreq=128, ch_names=NAMES)
    assert np.array_equal(next(iter_trials(tmp_path / "a.npz", trials.preparation)).signals, trials.signals)


def test_an_ignored_channel_comes_back_by_name_and_a_flat_one_stays():
    raw = make(CUES, SIGNAL * [[1], [0], [1], [1]], [*NAMES, "EOG1"])
    trials = read(raw, window=(0, 1))
    assert (trials.channels, trials.ignored) == (NAMES, ("EOG1",))
    assert any("flat, and kept: Cz" in text for text in trials.notes)
    assert read(raw, window=(0, 1), channels="eog1,C3").channels == ("EOG1", "C3")


def test_files_meet_at_one_rate_on_the_channels_that_all_have(tmp_path):
    def waves(sfreq, hertz):
        return 30 * np.sin(2 * np.pi * np.outer(hertz, np.arange(60 * sfreq) / sfreq))

    make(CUES, waves(128, [3, 5, 7]), ["T3", "Cz", "O1"]).save(tmp_path / "s1_raw.fif", verbose="error")
    make(CUES, waves(250, [5, 9, 3]), ["CZ.", "O2", "T7"], 250).save(tmp_path / "s2_raw.fif", verbose="error")
    trials = read(tmp_path, window=(0.5, 2.2), reference="average")
    assert (trials.channels, trials.sfreq, set(trials.ignored)) == (("T3", "Cz"), 128, {"O1", "O2"})
    np.testing.assert_allclose(trials.signals[:11, :, 8:-8], trials.signals[11:, :, 8:-8], atol=0.3)
    assert trials.subjects[[0, -1]].tolist() == ["s1", "s2"]
    assert read(tmp_path, window=(0, 2), resample=64).signals.shape == (22, 2, 128)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("x", "y", "z"):
        make().save(tmp_path / f"data/{name}_raw.fif", verbose="error")
    return tmp_path


def test_a_table_labels_whole_files_as_the_data_or_beside_a_folder(study):
    rows = "File;Subject;Label;Split\r\ndata\\x_raw.fif;Ann;2,5;train\r\ndata/y_raw.fif;Bo;3,0;Test\r\n"
    (study / "t.csv").write_text(rows, encoding="utf-8-sig")
    trials = read(study / "t.csv", length=30)
    assert (trials.labels.tolist(), trials.split.tolist()) == (["2.5", "2.5", "3", "3"], [0, 0, 2, 2])
    beside = read_trials(study / "data", Preparation(length=30), Reading(labels=study / "t.csv"))
    assert (beside.labels.tolist(), beside.subjects.tolist()) == (trials.labels.tolist(), ["Ann", "Ann", "Bo", "Bo"])
    assert "no row for z_raw.fif" in " ".join(beside.notes)
    assert next(iter_trials(study / "data/z_raw.fif", trials.preparation)).onsets.tolist() == [0, 30]
    assert (
        len(read_trials(study / "t.csv", replace(trials.preparation, events=("a",), window=(0, 1), length=None))) == 12
    )


def test_a_tables_labels_and_subjects_are_the_same_in_any_case(study):
    (study / "t.csv").write_text("file,subject,label\ndata/x_raw.fif,S1,Rest\ndata/y_raw.fif,s1,rest\n")
    trials = read(study / "t.csv", length=30)
    assert (set(trials.subjects), set(trials.labels)) == ({"S1"}, {"Rest"})


def test_a_table_with_onsets_stands_in_for_the_events(study):
    rows = "file,label,onset,duration,split\nx_raw,task,30,8,test\nx_raw,rest,4,4,train\n"
    (study / "t.csv").write_text(rows)
    trials = read_trials(study / "data/x_raw.fif", Preparation(length=4), Reading(labels=study / "t.csv"))
    assert list(zip(trials.onsets, trials.labels, trials.split, strict=True)) == [
        (4, "rest", 0),
        (30, "task", 2),
        (34, "task", 2),
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("data/w_raw.fif,1,a", "line 2: there is no file"),
        ("data/x_raw.fif,1,a\ndata/x_raw.fif,1,b", "line 3, column 'label'.*differs from line 2"),
        ("data/x_raw.fif,1,a\ndata/../data/x_raw.fif,2,b", "under another name"),
        ("data/x_raw.fif,1,a\ndata/y_raw.fif,,b", "names no subject"),
    ],
)
def test_a_table_that_contradicts_itself_is_refused_at_its_line(study, rows, message):
    (study / "t.csv").write_text(f"file,subject,label\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read(study / "t.csv", length=4)
