"""Splits share no session, run, event or sample between their parts."""

import numpy as np
import pytest

from heptad.neuro_eeg.preparation import Preparation
from heptad.neuro_eeg.splits import with_split
from heptad.neuro_eeg.trials import TEST, TRAIN, VALIDATION, Trials
from heptad.shared import InputError

NUMBERS = np.arange(120)


def make(labels=NUMBERS % 2, **known):
    return Trials.of(np.zeros((120, 1, 10)), 10, ["Cz"], labels=labels, **known)


def parts(trials, name):
    return [set(getattr(trials.part(part), name).tolist()) for part in (TRAIN, VALIDATION, TEST)]


def test_the_last_session_is_test_and_the_last_run_before_it_validation():
    order = np.random.default_rng(0).permutation(120)
    trials = make(subjects=NUMBERS // 60, sessions=NUMBERS // 30 % 2 + 9, runs=NUMBERS // 10 % 3).take(order)
    split = with_split(trials, by_subject=False, test=True)
    assert parts(split, "sessions") == [{"9"}, {"9"}, {"10"}]
    assert parts(split, "runs")[:2] == [{"0", "1"}, {"2"}]
    assert parts(split, "subjects") == [{"0", "1"}] * 3


def test_runs_of_one_class_each_give_every_class_to_every_part():
    split = with_split(make(NUMBERS // 60, runs=NUMBERS // 20), by_subject=False, test=True)
    assert parts(split, "runs") == [{"0", "3"}, {"1", "4"}, {"2", "5"}]


@pytest.mark.parametrize("labels", [NUMBERS % 2, NUMBERS // 60, NUMBERS / 7], ids=["mixed", "in blocks", "values"])
def test_one_run_is_split_in_time_and_overlapping_trials_are_left_out(labels):
    split = with_split(make(labels, onsets=NUMBERS * 0.3), by_subject=False, test=True)
    used = split.take(split.split >= 0)
    apart = np.abs(used.onsets[:, None] - used.onsets)[used.split[:, None] != used.split]
    assert apart.min() >= 1
    assert len(used) > 100
    assert split.split[[0, -1]].tolist() == [TRAIN, TEST]
    assert all(len(found) > 1 for found in parts(split, "labels"))
    assert "block in time" in split.notes[0]


def test_windows_of_one_event_stay_together_when_some_were_rejected():
    events = NUMBERS // 10
    trials = make(events % 2, onsets=NUMBERS + 0.3 * events, preparation=Preparation(length=1)).take(NUMBERS % 7 > 0)
    split = with_split(trials, by_subject=False, test=True).split
    assert len(set(zip(events[NUMBERS % 7 > 0], split, strict=True))) == 12
    assert set(split) == {TRAIN, VALIDATION, TEST}


@pytest.mark.parametrize(
    ("labels", "reason"), [(NUMBERS // 10 % 2, "class '0' of subject 0 is one recording"), (NUMBERS // 60, "one label")]
)
def test_classes_that_are_recordings_or_people_are_split_by_subject_alone(labels, reason):
    trials = make(labels, subjects=NUMBERS // 20, runs=NUMBERS // 10)
    with pytest.raises(InputError, match=reason):
        with_split(trials, by_subject=False, test=True)
    split = with_split(trials, by_subject=True, test=True)
    assert sum(map(len, parts(split, "subjects"))) == 6
    assert parts(split, "labels") == [{"0", "1"}] * 3
    assert with_split(split, by_subject=False, test=True) is split


def test_validating_on_a_part_of_a_classs_one_recording_gets_a_warning():
    runs = np.where(NUMBERS < 60, NUMBERS // 15, NUMBERS // 30)
    trials = make(NUMBERS // 30 % 2, subjects=NUMBERS // 60, runs=runs)
    notes = with_split(trials, by_subject=False, test=False).notes
    assert "too good, since the class '0' of subject 1 is one recording" in notes[-1]
    assert "too good" not in " ".join(with_split(trials.take(slice(60)), by_subject=False, test=False).notes)


def test_the_seed_chooses_the_subjects():
    trials = make(subjects=NUMBERS // 12)
    chosen = [parts(with_split(trials, by_subject=True, test=False, seed=seed), "subjects") for seed in (0, 0, 1)]
    assert chosen[0] == chosen[1] != chosen[2]
    assert list(map(len, chosen[0])) == [8, 2, 0]


def test_a_stated_split_gets_its_validation_part_from_its_training_part():
    stated = np.where(NUMBERS < 20, TEST, TRAIN)
    split = with_split(make(split=stated, runs=NUMBERS // 20), by_subject=False, test=True)
    assert parts(split, "runs") == [{"1", "2", "3", "4"}, {"5"}, {"0"}]


def test_a_class_that_only_the_last_run_has_is_trained_on():
    split = with_split(make(np.where(NUMBERS > 115, 2, NUMBERS % 2), runs=NUMBERS // 20), by_subject=False, test=True)
    assert parts(split, "labels") == [{"0", "1", "2"}, {"0", "1"}, {"0", "1"}]
