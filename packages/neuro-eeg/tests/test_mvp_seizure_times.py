"""Seizure times from annotations, tables and SWEC's files, and the events that scores become."""

from datetime import time

import edfio
import h5py
import hdf5plugin
import mne
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heptad.neuro_eeg.mvpformer import detect, evaluate, sources
from heptad.neuro_eeg.mvpformer.events import Rule, threshold_for
from heptad.neuro_eeg.mvpformer.intervals import overlap, union
from heptad.neuro_eeg.mvpformer.seizure_tables import read_rows
from heptad.neuro_eeg.mvpformer.seizures import is_seizure
from heptad.neuro_eeg.preparation import Preparation, Reading
from heptad.neuro_eeg.recordings import input_files, open_recording
from heptad.shared import InputError
from heptad.shared.cli import main

TIMES = [[10, 25], [60, 70.5]]
NOISE = 20 * np.random.default_rng(0).standard_normal((3, 10_000))
SLIPS = st.sampled_from(["", "0", "99", ".", ":", " ", "\n", "e"])
SIENA = (
    "Channel 1: Fp1\n\nSeizure n 1\nFile name: rec_eeg.edf\nRegistration start time: 23.59.30\n"
    "Registration end time:  00.01.10\nSeizure start time: 23.59.40\nSeizure end time: 23.59.55\n\n"
    "Seizure n 2\nStart time: 00:00:30\nEnd time: 00.00.41\n"
)


def write_edf(path, labels=("C3", "Cz", "C4"), signals=NOISE, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [edfio.EdfSignal(x, 100, label=n, physical_dimension="uV") for n, x in zip(labels, signals, strict=True)]
    edfio.Edf(rows, **header).write(path)
    return path


def marks_of(source, table=None, **options):
    return sources.marked([sources.one_recording(source, Reading())], table, Preparation(**options))[0].marks


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rec_events.tsv", "onset\tduration\teventType\tconfidence\n60\t10.5\tsz_foc_a\tn/a\n10\t15\tsz\tn/a\n"),
        ("rec_eeg.csv", "Seizure start (s);Seizure end (s)\r\n60;70,5\r\n10;25\r\n"),
        ("rec_seizures.csv", "start_ms,stop_ms\n10000,20000\n15000,25000\n60000,70500\n"),
        ("rec.tsv", "onset (samples)\tduration (samples)\n1000\t1500\n6000\t1050\n"),
        ("rec.csv", "onset,duration,seizure type\n10,15,focal\n60,10.5,tonic\n"),
        ("rec.csv", "onset,trial_type\n70.5,sz offset\n60,sz onset\n5,eyes open\n10,SeizureStart\n25,SeizureEnd\n"),
        (
            "rec.csv_bi",
            "# version = csv_v1.0.0\n#\nchannel,start_time,stop_time,label,confidence\n"
            "TERM,0,10,bckg,1.0000\nTERM,10,25,seiz,1.0000\nTERM,60,70.5,fnsz,1.0000\n",
        ),
        ("rec.csv", "file,onset,duration\nother.edf,1,2\nrec_eeg,10,15\nrec_eeg.EDF,60,10.5\n"),
        ("rec.tse_bi", "version = tse_v1.0.0\n\n0.0 10.0 bckg 1.0\n10.0 25.0 seiz 1.0\n60 70.5 seiz 1.0\n"),
        ("rec.csv", "start,end,seizure\n0,10,0\n10,25,1\n60,70.5,1\n"),
        ("rec.csv", "Seizure,start,end\n1,10,25\n2,60,70.5\n"),
        ("rec.csv", "onset,duration,seizure type\n0,10,bckg\n10,15,focal\n60,10.5,tonic\n"),
        ("rec.csv", "onset,duration,label,confidence\n10,15,,0.8\n60,10.5,,0.9\n"),
        ("rec_events.tsv", "onset\tduration\tvalue\n2\t3\tflash\n10\t15\tsz\n60\t10.5\tsz\n"),
        ("rec.csv", "onset,duration,text\n10,1,sz start\n25,1,sz end\n60,1,sz start\n70.5,1,sz end\n"),
        (
            "chb01-summary.txt",
            "Data Sampling Rate: 100 Hz\n\nFile Name: other.edf\nNumber of Seizures in File: 0\n\n"
            "File Name: rec_eeg.edf\nFile Start Time: 11:42:54\nNumber of Seizures in File: 2\n"
            "Seizure 1 Start Time: 10 seconds\nSeizure 1 End Time:  25 seconds\n"
            "Seizure 2 Start Time: 60 seconds\nSeizure 2 End Time: 70.5 seconds\n",
        ),
    ],
)
def test_a_table_beside_the_file_gives_its_seizures_in_order(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    marks = marks_of(write_edf(tmp_path / "rec_eeg.edf"))
    assert (marks.times.tolist(), marks.source) == (TIMES, name)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("onset,duration\n00:00:10,15\n", "line 2.*time of day"),
        ("onset,end\n10,5\n", "line 2.*ends before it"),
        ("onset\n10\n", "at 10 s has no end"),
        ("onset,label\n10,sz start\n20,sz start\n30,sz end\n", "at 10 s has no end"),
        ("onset,label\n10,sz end\n", "nothing starts"),
        ("onset,duration\n1000,1500\n", "starts at 1000 s, and rec.edf lasts 100 s"),
        ("file,onset,duration\nrec.edf,10,15\n,60,10\n", "line 3.*names no file"),
        ("patient,onset,duration\nA,10,15\nB,60,10\n", "several subjects"),
        ("version = tse_v1.0.0\n25 10 seiz 1\n", "line 2.*a later end"),
        (SIENA.replace("23.59.40", "23.59.40 or 23.59.42"), "line 7.*not one time of day"),
        (SIENA.replace("23.59.55", "23.59.35"), "line 8.*ends before it starts"),
        (SIENA, r"names rec_eeg\.edf, and not rec\.edf"),
        ("when,how long\n1,2\n", "needs a column headed 'onset'"),
    ],
)
def test_times_that_cannot_be_right_are_named(text, problem, tmp_path):
    (tmp_path / "rec_seizures.csv").write_text(text)
    with pytest.raises(InputError, match=problem):
        marks_of(write_edf(tmp_path / "rec.edf"))


def test_sienas_times_of_day_count_from_the_start_on_which_list_and_header_agree(tmp_path):
    (tmp_path / "Seizures-list-PN00.txt").write_text(SIENA)
    (tmp_path / "clinic-summary.txt").write_text("The night was calm.")
    assert marks_of(write_edf(tmp_path / "rec_eeg.edf", starttime=time(23, 59, 30))).times.tolist() == [
        [10, 25],
        [60, 71],
    ]
    with pytest.raises(InputError, match="start at 23:59:30, and the file's own header says 20:59:30"):
        marks_of(write_edf(tmp_path / "rec_eeg.edf", starttime=time(20, 59, 30)))


@settings(max_examples=30)
@given(st.sampled_from([SIENA, "version = tse_v1\n" + "3 4.5 bckg 1\n" * 20]), st.integers(0, 220), SLIPS)
def test_a_list_with_any_slip_is_read_or_refused(tmp_path_factory, text, place, slip):
    (path := tmp_path_factory.getbasetemp() / "list.txt").write_text(text[:place] + slip + text[place + 2 :])
    try:
        assert (read_rows(path, 100).durations >= 0).all()
    except InputError as error:
        assert "list.txt" in str(error)


def test_doubtful_tables_are_told_and_background_that_is_named_is_no_seizure(tmp_path):
    path = write_edf(tmp_path / "rec.edf", annotations=[edfio.EdfAnnotation(10, 15, "sz")])
    (tmp_path / "night-summary.txt").write_text("The night was calm.")
    assert marks_of(path).source == "its annotations"
    for text, told in (("", "outranks them"), ("10,15", "every row"), ("10,15000", "past its end")):
        (tmp_path / "rec.csv").write_text(f"onset,duration\n{text}")
        assert told in " ".join(marks_of(path).notes)
    (tmp_path / "rec.csv").write_text("onset,duration,label\n10,15,E\n30,20,D\n")
    assert marks_of(path, events="E=sz,D=bckg").times.tolist() == [[10, 25]]


def test_a_row_of_a_table_goes_to_no_namesake_in_another_folder(tmp_path):
    paths, table = [write_edf(tmp_path / "data" / name / "rec.edf") for name in "ab"], tmp_path / "sz.csv"
    table.write_text("file,onset,duration\ndata/a/rec.edf,10,15\n")
    assert [len(marks_of(path, table).times) for path in paths] == [1, 0]
    table.write_text("file,onset,duration\nC:\\old\\rec.edf,10,15\n")
    assert (
        len(marks_of(paths[0], table).times),
        evaluate("line-length", tmp_path / "data", seizures=table).seizures,
    ) == (1, 0)
    table.write_text("file,onset,duration\nrec.edf,10,15\n")
    with pytest.raises(InputError, match="write its folder too"):
        evaluate("line-length", tmp_path / "data", seizures=table)


def test_tuhs_patients_are_its_subjects_and_a_table_of_spans_keeps_its_split(tmp_path):
    names = [write_edf(tmp_path / "tuh" / f"aaaaaaa{letter}_s001_t000.edf").name for letter in "ab"]
    found = sources.continuous(tmp_path / "tuh", Preparation(), Reading())
    assert [recording.origin.subject for recording, _ in found] == ["aaaaaaaa", "aaaaaaab"]
    rows = f"{names[0]},10,15,sz,train\n{names[1]},10,15,sz,test\n{names[1]},60,10,sz,test\n"
    (table := tmp_path / "tuh" / "files.csv").write_text(f"file,onset,duration,label,split\n{rows}")
    result = evaluate("line-length", table)
    assert (result.seizures, "that alone was scored" in result.notes[0]) == (2, True)


def test_false_alarms_are_counted_over_a_folder(tmp_path):
    burst = (np.arange(10_000) >= 4000) & (np.arange(10_000) < 6000)
    paths = [write_edf(tmp_path / "all" / f"{gain}.edf", signals=NOISE * (1 + gain * burst)) for gain in (2, 5)]
    assert [
        len(detect("line-length", paths[1], false_alarms=0, background=b).events) for b in (paths[0], tmp_path)
    ] == [1, 0]


def test_detect_replaces_its_own_table_among_bids_sidecars_and_never_a_reference(tmp_path):
    path = write_edf(tmp_path / "sub-1/eeg/sub-1_task-a_eeg.edf")
    command = [
        "mvp",
        "detect",
        "line-length",
        str(path),
        "--out",
        str(out := path.with_name("sub-1_task-a_events.tsv")),
    ]
    assert [main(command), main(command)] == [0, 0]
    out.write_text("onset\tduration\tconfidence\n10\t15\t0.9\n")
    assert main(command) == 2


def test_annotations_count_by_their_names_and_a_detectors_output_is_no_truth(tmp_path):
    raw = mne.io.RawArray(1e-6 * NOISE, mne.create_info(3, 100, "eeg"), first_samp=700, verbose="error")
    raw.set_annotations(mne.Annotations([60, 10, 25, 40], [10.5, 0, 0, 5], ["Seizure", "sz onset", "sz end", "Anfall"]))
    assert marks_of(raw).times.tolist() == TIMES
    assert marks_of(raw, events="anfall").times.tolist() == [[40, 45]]
    assert not any(map(is_seizure, ["interictal", "post-ictal", "no seizure", "sz?", "size", "seizure_free", "bckg"]))
    path = write_edf(tmp_path / "rec.edf")
    detect("line-length", path).write(tmp_path / "rec_events.tsv")
    assert not marks_of(path).source
    assert (marks_of(path, tmp_path / "rec_events.tsv").source, len(marks_of(path).notes)) == ("rec_events.tsv", 1)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(1, 10**4)), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.text('0123456789.,;\t\n"-eonset: ', max_size=30),
)
def test_any_table_of_times_reads_back_and_any_text_is_read_or_refused(tmp_path_factory, rows, marks, junk):
    path = tmp_path_factory.getbasetemp() / "times.csv"
    lines = [marks[0].join(f"{value / 100:.2f}".replace(".", marks[1]) for value in row) for row in rows]
    path.write_text("\n".join([f"Onset{marks[0]}Duration", *lines]))
    found = read_rows(path, 100)
    np.testing.assert_allclose(np.stack([found.onsets, found.durations], 1), np.array(rows) / 100)
    path.write_text(f"onset,duration\n{junk}")
    try:
        assert not (read_rows(path, 100).durations < 0).any()
    except InputError as error:
        assert "times.csv" in str(error)


def test_swec_reads_through_its_compressed_parts_and_a_missing_one_is_named(tmp_path):
    folder, layout = tmp_path / "ID04", h5py.VirtualLayout(NOISE.shape, "f4")
    folder.mkdir()
    for number, half in enumerate(np.split(NOISE.astype("f4"), 2, 1)):
        with h5py.File(folder / f"ID04_part_{number + 1}.h5", "w") as file:
            file.create_dataset("data/ieeg", data=half, chunks=(3, 1800), **hdf5plugin.Blosc("lz4hc"))
        layout[:, 5000 * number : 5000 * (number + 1)] = h5py.VirtualSource(
            f"ID04_part_{number + 1}.h5", "data/ieeg", half.shape
        )
    with h5py.File(folder / "ID04_total.h5", "w") as file:
        file.create_virtual_dataset("data/ieeg", layout)
        file["data/seizures"] = np.array([[tuple(row)] for row in TIMES[::-1]], [("onsets", "f8"), ("offsets", "f8")])
        file.attrs["sampling_rate"] = 100
    recording = open_recording(tmp_path)
    np.testing.assert_allclose(recording.read(4000, 6000), NOISE[:, 4000:6000], rtol=1e-6)
    assert (recording.sfreq, recording.origin.subject, len(input_files(tmp_path))) == (100, "ID04", 3)
    assert marks_of(tmp_path).times.tolist() == TIMES
    (folder / "ID04_part_2.h5").unlink()
    with pytest.raises(InputError, match=r"not beside it: ID04_part_2\.h5"):
        open_recording(tmp_path)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["x"] = NOISE
    with pytest.raises(InputError, match="has no data/ieeg"):
        open_recording(tmp_path / "other.h5")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["data/ieeg"], file.attrs["sampling_rate"] = NOISE, 100
        file["data/seizures/onsets"], file["data/seizures/offsets"] = np.array(TIMES).T
    assert marks_of(tmp_path / "other.h5").times.tolist() == TIMES


def test_repeated_names_and_dummy_channels_take_no_part(tmp_path):
    loud = NOISE * np.where((np.arange(10_000) >= 4000) & (np.arange(10_000) < 6000), [[1], [9], [5]], 1)
    signals = [loud[0], np.zeros(10_000), loud[1], np.zeros(10_000), loud[2], loud[1]]
    result = detect(
        "line-length", write_edf(tmp_path / "chb.edf", ["FP1-F7", "-", "T8-P8", "-", "FZ-CZ", "T8-P8"], signals)
    )
    assert result.channels == ("Fp1-F7", "T8-P8", "Fz-Cz")
    (event,) = result.events
    assert (event.onset, event.duration, event.channels) == (40, 20, ("T8-P8", "Fz-Cz"))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 9)), max_size=6))
def test_intervals_agree_with_a_mask(pairs):
    mask = np.zeros(70, bool)
    for start, length in pairs:
        mask[start : start + length] = True
    joined = union(np.array([(start, start + length) for start, length in pairs], float).reshape(-1, 2))
    assert len(joined) == (np.diff(np.r_[False, mask].astype(int)) == 1).sum()
    assert np.array_equal(overlap(np.arange(70.0), 1.0, joined), mask)


def test_the_threshold_lets_through_as_many_false_alarms_as_are_allowed():
    onsets, odds = np.arange(86_400.0), np.full(86_400, -5.0)
    for number in range(20):
        odds[4000 * number + 500 :][:20] = number
    marked = np.array([[76_500.0, 76_520]])
    for allowed, expected in ((0, 18), (3.5, 15), (10.5, 8), (1000, -5)):
        level, days = threshold_for(allowed, onsets, 1.0, odds, marked, Rule())
        assert (level, days) == (expected, pytest.approx(1 - 110 / 86_400))
