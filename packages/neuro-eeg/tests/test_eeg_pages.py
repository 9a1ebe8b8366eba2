"""The examples of the README and of every page, as they are written, on small pieces of the real data."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pytest

from harness.pages import pages_of, run_page, shorten_training

pytestmark = [pytest.mark.slow, pytest.mark.real_data]


def write_trials(path, data, subjects):
    """Write every twelfth trial of some subjects' motor imagery."""
    Path(path).parent.mkdir(exist_ok=True)
    with np.load(data / "eeg/bci_iv_2b.npz") as file:
        rows = np.flatnonzero(np.isin(file["subject"], subjects))[::12]
        np.savez(path, **{key: own[rows] if own.shape[:1] == file["y"].shape else own for key, own in file.items()})


def write_runs(folder, files):
    """Write four channels of continuous runs with the events T1 and T2."""
    Path(folder).mkdir()
    for file in files:
        raw = mne.io.read_raw(file, verbose="error").pick(["C3..", "Cz..", "C4..", "Pz.."])
        raw.save(Path(folder, f"{file.stem}_raw.fif"), verbose="error")


def write_inputs(page, data):
    runs = sorted((data / "eeg/eegmmidb").glob("*.edf"))
    Path("eegmmidb").symlink_to(data / "eeg/eegmmidb")
    Path("recording.edf").symlink_to(data / "ieeg/temporal_lobe_seizure.edf")
    write_trials("study.npz", data, [1, 4])
    if page == "README":
        write_runs("DATA", runs[:2])
        write_runs("NEW", runs[2:])
    elif page == "classical":
        write_runs("recordings", runs)
    elif page == "mvpformer":
        for name in ("dog1/labelled.npz", "dog1/unlabelled.npz"):
            Path(Path(name).name).symlink_to(data / "ieeg" / name)
        lines = (data / "ieeg/forecasting/ETTh1.csv").read_text().splitlines(keepends=True)
        Path("ETTh1.csv").write_text("".join(lines[:1500]))
    elif page == "mindmix":
        Path("two_talkers.npz").symlink_to(data / "eeg-audio/two_talkers.npz")
        Path("dtu").mkdir()
        for name in ("S01.npz", "S02.npz", "S03.npz", "envelope.npy"):
            shutil.copy(data / "eeg-audio/dtu" / name, "dtu")
    elif page in ("rhop", "st-eegformer", "tfm-tokenizer"):
        for subject, folder in enumerate(("DATA", "recordings", "lab", "other-lab"), 5):
            write_trials(f"{folder}/trials.npz", data, [subject])


@pytest.mark.parametrize("page", pages_of(Path(__file__).parents[1]), ids=lambda page: page.stem)
def test_the_examples_run(page, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_inputs(page.stem, data)
    shorten_training(monkeypatch, 1.0)
    assert run_page(page, capsys)
