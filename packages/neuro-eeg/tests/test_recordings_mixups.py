"""Files that could be misread without a word: events from two sources, odd rates, and labels of the wrong file."""

import edfio
import mne
import mne_bids
import numpy as np
import pytest

from heptad.neuro_eeg.channels import Montage
from heptad.neuro_eeg.preparation import Preparation, Reading
from heptad.neuro_eeg.recordings import iter_trials, open_recording, read_trials
from heptad.shared import InputError

NAMES = ["C3", "Cz", "C4"]
SIGNAL = 20 * np.random.default_rng(0).standard_normal((3, 2000))
SECOND, WHOLE = Preparation(window=(0, 1)), Preparation(length=20)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pulses(codes, rate=100, idle=0):
    """Return 20 s with a pulse of 0.1 s at 2 s, 4 s and so on."""
    line = np.full(20 * rate, float(idle))
    for number, code in enumerate(codes, 1):
        line[2 * number * rate : 2 * number * rate + rate // 10] += code
    return line


def make(codes=(), onsets=(), labels=()):
    info = mne.create_info([*NAMES, "Status"], 100, ["eeg"] * 3 + ["stim"])
    raw = mne.io.RawArray(np.vstack([SIGNAL * 1e-6, pulses(codes)]), info, verbose="error")
    return raw.set_annotations(mne.Annotations(onsets, 0, list(labels)))


def arrays(folder, *names, **more):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(exist_ok=True)
        signal = 20 * np.random.default_rng(seed).standard_normal((3, 2000))
        np.savez(folder / name, X=signal, sfreq=100, ch_names=NAMES, **more)


def edf(path, *others):
    eeg = [edfio.EdfSignal(row, 100, label=n, physical_dimension="uV") for row, n in zip(SIGNAL, NAMES, strict=True)]
    edfio.Edf([*eeg, *others]).write(path)
    return path


def events_of(trials):
    return list(zip(trials.onsets.round(6).tolist(), trials.labels.tolist(), strict=True))


def test_an_events_file_replaces_the_stimulus_channel_that_it_corrects(tmp_path):
    make([1, 2, 1, 9]).save(tmp_path / "a_raw.fif", verbose="error")
    mne.write_events(tmp_path / "a-eve.fif", np.array([[203, 0, 1], [403, 0, 2]]))
    assert events_of(read_trials(tmp_path, SECOND)) == [(2.03, "1"), (4.03, "2")]
    assert events_of(read_trials(tmp_path, Preparation(events="9", window=(0, 1)))) == [(8, "9")]


def test_an_event_that_is_marked_twice_gives_one_trial():
    assert events_of(read_trials(make([], [2, 2.001, 2, 4], "aabb"), SECOND)) == [(2, "a"), (2, "b"), (4, "b")]


@pytest.mark.parametrize("rate", [10, 100, 400])
@pytest.mark.parametrize("label", ["Trigger", "Marker"])
def test_a_scaled_stimulus_channel_of_an_edf_gives_its_codes_at_any_rate(tmp_path, rate, label):
    path = edf(tmp_path / "a.edf", edfio.EdfSignal(pulses(range(1, 8), rate), rate, label=label))
    trials = read_trials(path, SECOND)
    assert (events_of(trials), trials.sfreq) == ([(2 * code, str(code)) for code in range(1, 8)], 100)
    np.testing.assert_allclose(trials.signals[0], SIGNAL[:, 200:300], atol=0.01)


def test_in_bids_a_fast_stimulus_channel_neither_stretches_time_nor_repeats_the_tables_events(tmp_path):
    folder = mne_bids.BIDSPath("01", task="a", root=tmp_path, datatype="eeg").mkdir().directory
    edf(folder / "sub-01_task-a_eeg.edf", edfio.EdfSignal(pulses([7, 9], 200), 200, label="Trigger"))
    (folder / "sub-01_task-a_events.tsv").write_text("onset\tduration\ttrial_type\tvalue\n2.1\t0\tleft\t7\n")
    rows = ["name\ttype\tunits\tstatus", *(f"{name}\tEEG\tuV\tgood" for name in NAMES[:2]), "C4\tEOG\tuV\tgood"]
    (folder / "sub-01_task-a_channels.tsv").write_text("\n".join([*rows, "Trigger\tTRIG\tn/a\tbad\n"]))
    trials = read_trials(tmp_path, Preparation(events="7,9", window=(0, 1)))
    assert events_of(trials) == [(2.1, "7"), (4, "9")]
    np.testing.assert_allclose(trials.signals[1], SIGNAL[:2, 400:500], atol=0.01)


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        (pulses([1, 2], idle=0xFF00 + 8), {"1": 1, "2": 1}),
        (np.repeat([11, 13, 11, 13], 500), {"11": 2, "13": 2}),
        (np.repeat([1, 3, 1, 3], 500) + 0x10FF00, {"1": 2, "3": 2}),
    ],
    ids=["idle lines", "held codes", "both"],
)
def test_biosemis_idle_lines_are_taken_off_and_held_codes_stay(tmp_path, line, counts):
    status = edfio.BdfSignal(line * 1.0, 100, label="Status", physical_range=(-(1 << 23), (1 << 23) - 1))
    edfio.Bdf([edfio.BdfSignal(SIGNAL[0], 100, label="Cz"), status]).write(tmp_path / "a.bdf")
    assert open_recording(tmp_path / "a.bdf").events.counts() == counts


def test_an_unknown_sensor_of_an_edf_does_not_displace_the_eeg(tmp_path):
    others = [edfio.EdfSignal(np.tile(SIGNAL[0], 5), 500, label="X1", physical_dimension="uV")]
    others += [edfio.EdfSignal(SIGNAL[0], 100, label="Sat", physical_dimension="%")]
    recording = open_recording(edf(tmp_path / "a.edf", *others))
    assert (recording.channels, recording.sfreq, set(recording.ignored)) == (tuple(NAMES), 100, {"X1", "Sat"})


def test_a_slow_channel_of_an_edf_that_is_asked_for_keeps_its_time(tmp_path):
    def wave(rate):
        return 50 * np.sin(2 * np.pi * 1.37 * np.arange(20 * rate) / rate)

    recording = open_recording(edf(tmp_path / "a.edf", edfio.EdfSignal(wave(25), 25, label="M1")))
    expected = np.stack([wave(100), SIGNAL[0]])[:, 730:1015]
    np.testing.assert_allclose(recording.read(730, 1015, ["M1", "C3"]), expected, atol=0.5)


def test_names_of_clinical_recorders_are_sorted_into_eeg_and_the_rest():
    others = "E1-M2|E2:M1|POL $A1|POL DC01|DC1-DC|EEG Mark1|Plet|TRG|Sound|Thermistor|LLeg|H.R.|ACC1|ACC2|ACC3|LOC"
    eeg = ["E1", "E2-E3", "POL E", "A1", "M1", "T1", "Iz", "Ref", *(f"HR{number}" for number in range(1, 9))]
    assert Montage.of([*eeg, "EEG C3-CLE", *others.split("|")]).kept == (*eeg, "C3")


def test_a_note_warns_of_numbered_rows_and_of_a_bad_channel_that_a_model_needs():
    raw = make([1, 2]).rename_channels({"Cz": "C11"})
    raw.info["bads"] = ["C4"]
    notes = " ".join(next(iter_trials(raw, SECOND, needs=["C3", "C4"])).notes)
    assert "C3 may not be the 10-20" in notes
    assert "used all the same: C4" in notes


def test_of_two_channels_for_one_electrode_a_model_gets_the_one_that_it_was_trained_on():
    both = make([1, 2]).rename_channels({"C3": "C3-M1", "Cz": "C3-M2"})
    one = both.copy().drop_channels(["C3-M1"])
    trained = read_trials(one, Preparation(window=(0, 1), channels="C3-M2,C4", reference="average"))
    again = next(iter_trials(both, trained.preparation, needs=trained.channels))
    assert np.array_equal(again.pick(trained.channels).signals, trained.signals)
    with pytest.raises(InputError, match="names one of its channels twice"):
        read_trials(one, Preparation(window=(0, 1), channels="C3-M1,C3-M2"))


def test_a_window_is_not_mistaken_for_epochs_of_its_length_that_start_elsewhere():
    epochs = mne.EpochsArray(SIGNAL[None, :, :100] * 1e-6, mne.create_info(NAMES, 100), tmin=-0.2, verbose="error")
    with pytest.raises(InputError, match=r"run from -0\.2 to 0\.8 s"):
        read_trials(epochs, SECOND)
    with pytest.raises(InputError, match="does not fit"):
        next(iter_trials(epochs, Preparation(window=(0.5, 1.5))))


def test_a_class_0_among_empty_cells_is_kept_and_a_marker_adds_nothing_to_a_label(tmp_path):
    def read(heading, cells):
        lines = [f"{number / 100},{value},{cells(number)}" for number, value in enumerate(SIGNAL[0, :800])]
        (tmp_path / "a.csv").write_text("\n".join([f"time,Cz,{heading}", *lines]))
        return events_of(read_trials(tmp_path / "a.csv", SECOND))

    sparse = read("marker", lambda n: n // 200 % 3 if n % 200 == 50 else "")
    assert sparse == [(0.5, "0"), (2.5, "1"), (4.5, "2"), (6.5, "0")]
    assert read("label,marker", lambda n: f"{1 + n // 400},{int(n % 400 == 50)}") == [(0, "1"), (4, "2")]


def test_labels_that_do_not_show_how_they_count_follow_the_other_files(tmp_path):
    def save(name, labels):
        np.savez(tmp_path / name, X=SIGNAL.reshape(2, 3, -1), y=labels, sfreq=100, classes=["a", "b", "c"])

    save("r2.npz", [1, 2])
    assert "count from 0, so that 1 is 'b'" in " ".join(read_trials(tmp_path).notes)
    save("r1.npz", [1, 3])
    assert "".join(read_trials(tmp_path).labels) == "acab"
    (tmp_path / "r1.npz").rename(tmp_path / "r3.npz")
    with pytest.raises(InputError, match=r"those of r2\.npz do not show"):
        read_trials(tmp_path)


def test_a_subject_without_the_last_stage_counts_its_stages_as_the_others_do(tmp_path):
    known = {"stage": [[1, 2], [2, 3]], "classes": ["W", "N", "R"], "epoch_seconds": 10, "sfreq": 100}
    np.savez(tmp_path / "a.npz", signal_1=SIGNAL[0], signal_2=SIGNAL[1], **known)
    assert "".join(read_trials(tmp_path / "a.npz").labels) == "WNNR"


def test_an_array_of_events_may_have_its_codes_first_and_a_name_like_matlabs(tmp_path):
    arrays(tmp_path, "a.matched.npz", events=[[1, 200], [2, 400], [1, 600], [2, 800]])
    assert events_of(read_trials(tmp_path, SECOND)) == [(2, "1"), (4, "2"), (6, "1"), (8, "2")]


def test_patients_and_controls_with_the_same_numbers_keep_their_own_labels(tmp_path):
    arrays(tmp_path, "P01.npz", "P02.npz", "S01.npz", "S003.npz")
    (tmp_path / "t.csv").write_text("subject,label\nP01,ill\nS01,well\nS02,well\n3,well\n")
    trials = read_trials(tmp_path, WHOLE, Reading(labels=tmp_path / "t.csv"))
    assert dict(zip(trials.files, trials.labels, strict=True)) == {
        "P01.npz": "ill",
        "S01.npz": "well",
        "S003.npz": "well",
    }
    assert read_trials(tmp_path / "P01.npz", WHOLE, Reading(labels=tmp_path / "t.csv")).labels.tolist() == ["ill"]


def test_a_row_for_a_file_that_exists_does_not_label_its_namesake(tmp_path):
    arrays(tmp_path, "ill/a.npz", "new/a.npz", "new/b.npz")
    (tmp_path / "t.csv").write_text("file,label\nill/a.npz,ill\nC:\\elsewhere\\b.npz,well\n")
    trials = read_trials(tmp_path / "new", WHOLE, Reading(labels=tmp_path / "t.csv"))
    assert (trials.files.tolist(), trials.labels.tolist()) == (["b.npz"], ["well"])


@pytest.mark.parametrize(
    ("names", "stated", "subjects"),
    [
        (["Sub01_a.npz", "sub_1_b.npz", "sub2_a.npz"], {}, ["Sub01", "sub2"]),
        (["day_s1/subject1.npz", "day_s1/subject2.npz"], {}, ["subject1", "subject2"]),
        (["chb01/chb01_03.npz", "chb01/chb01_04.npz", "chb17/chb17a_03.npz"], {}, ["chb01", "chb17"]),
        (["PN00-1.npz", "PN00-2.npz", "PN10-4.5.6.npz"], {}, ["PN00", "PN10"]),
        (["s1.npz", "s2.npz"], {"subject": 1}, ["1"]),
    ],
)
def test_a_person_is_one_subject_whatever_the_files_are_called(tmp_path, names, stated, subjects):
    arrays(tmp_path, *names, **stated)
    assert sorted(set(read_trials(tmp_path, WHOLE, labelled=False).subjects)) == subjects


def test_a_table_says_when_a_file_has_no_label_and_may_give_onsets_alone_for_prediction(tmp_path):
    arrays(tmp_path, "a.npz", "b.npz", events=[[200, 1], [400, 2]])
    (tmp_path / "t.csv").write_text("file,label\na.npz,rest\nb.npz,\n")
    notes = " ".join(read_trials(tmp_path / "t.csv", SECOND).notes)
    assert "no label for b.npz" in notes
    assert "--window gave one trial of each" in notes
    with pytest.raises(InputError, match="need no --events"):
        read_trials(tmp_path / "t.csv", Preparation(events="rest", length=4))
    (tmp_path / "t.csv").write_text("file,onset\na.npz,3\na.npz,7\n")
    stored = Preparation(events="left,right", window=(0, 1))
    assert next(iter_trials(tmp_path / "t.csv", stored)).onsets.tolist() == [3, 7]


def test_a_recording_that_is_there_twice_is_named(tmp_path):
    def notes():
        steps = Preparation(length=1, band=(1, 4), reference="average")
        return " ".join(read_trials(tmp_path, steps, labelled=False).notes)

    make().save(tmp_path / "a_raw.fif", verbose="error")
    make().crop(1).pick("eeg").export(tmp_path / "b.vhdr", verbose="error")
    assert "copies" not in notes()
    edf(tmp_path / "c.edf")
    assert "copies: c.edf of a_raw.fif." in notes()
    (tmp_path / "t.csv").write_text("file,label\nb.vhdr,x\nb.eeg,y\n")
    with pytest.raises(InputError, match="under another name"):
        read_trials(tmp_path / "t.csv", WHOLE)
