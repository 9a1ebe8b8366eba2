"""Every trainer on two processes, and after a kill, against one unbroken process. All data is synthetic.

The batches are odd, so that the processes' shares differ.
"""

import csv

import numpy as np
import pytest

from harness.trainers import check_trainer
from heptad.neuro_eeg.mindmix.synthetic import write_study
from heptad.neuro_eeg.mvpformer.synthetic import synthetic_recording

pytestmark = pytest.mark.slow

ENCODER = "--sizes width=16,depth=1"
WINDOWS = "trials.npz other.npz --length 2 --batch-size 7"
# Its codes die within two updates, and restart.
TOKENIZER = "--sizes codes=64,width=16,band_width=16,heads=2,decoder_depth=1,decay=0.3 --learning-rate 1e-4"
# The check cannot switch off the dropping of whole segments and channels.
MVP = "patients --rate 128 --width 16 --layers 1 --context 4 --batch-size 7 --dropout 0"
MINDMIX = "listeners/pairs.csv --sizes width=8,codes=16,features=4,rank=4"
COMMANDS = {
    "rhop": f"eeg train trials.npz --head rhop {ENCODER} --batch-size 7",
    "masked patches": f"eeg pretrain {WINDOWS} {ENCODER}",
    "codebook": f"eeg pretrain {WINDOWS} --model tfm-tokenizer {TOKENIZER}",
    "masked tokens": f"eeg pretrain {WINDOWS} --model tfm {ENCODER}",
    "mvp pretrain": f"mvp pretrain {MVP}",
    "mvp train": f"mvp train {MVP}",
    "mindmix pretrain": f"mindmix pretrain {MINDMIX} --batch-size 7",
    "mindmix train": f"mindmix train {MINDMIX} --head --batch-size 20",
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, rhythms):
    """Trials and patients in more than one montage, and listeners whose label is the voice that they follow."""
    folder = tmp_path_factory.mktemp("inputs")
    for name, trials in (("trials", rhythms(35)), ("other", rhythms(20, ("O1", "O2"), seed=1))):
        np.savez(folder / name, X=trials.signals, y=trials.labels, sfreq=128, ch_names=trials.channels)
    (folder / "patients").mkdir()
    for number in range(3):
        raw = synthetic_recording(40, 2 + number, [(10, 10, [0, 1])], sfreq=128, seed=number)
        raw.save(folder / "patients" / f"sub-{number}_raw.fif", verbose="error")
    table = write_study(folder / "listeners", listeners=2, trials=4, seconds=12, strength=1.0)
    header, *rows = csv.reader(table.read_text().splitlines())
    table.write_text("\n".join(map(",".join, [[*header, "label"], *([*row, row[1][:3]] for row in rows)])))
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_two_processes_and_a_resumed_run_train_as_one_process_does(name, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    check_trainer([*COMMANDS[name].split(), "--updates", 6], tmp_path)


def test_batch_norm_takes_its_statistics_from_both_processes(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    # EEGNet's second norm cancels the bias of its first, so that bias has rounding for a gradient, which Adam
    # magnifies to 2% of the distance moved. Every other weight agrees to 10⁻⁶.
    command = "eeg train trials.npz --model eegnet --augment --batch-size 7 --learning-rate 1e-4 --updates 6"
    check_trainer(command.split(), tmp_path, tolerance=0.05)
