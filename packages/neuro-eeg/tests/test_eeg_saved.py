"""Models and checkpoints in format 1, which release 0.1.0 made from synthetic data, and the outputs that it gave.

The files under saved/ are never regenerated: a failure here means that a user's model has stopped working. LaBraM has
no small size, so its weights are a repeating pattern, packed with xz.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from harness.commands import runner
from heptad.neuro_eeg import load_backbone, load_decoder, mindmix, mvpformer
from heptad.neuro_eeg.mindmix.model import load_start
from heptad.neuro_eeg.mindmix.network.encoder import Encoder
from heptad.neuro_eeg.mindmix.synthetic import write_switch
from heptad.neuro_eeg.tfm_tokenizer import load_tokenizer
from heptad.neuro_eeg.trials import Trials

SAVED = Path(__file__).parent / "saved"
CHANNELS = ("C3", "Cz", "C4")


def signals(count, sfreq=128, seed=0):
    """Return trials of 2 s in whole µV, which every machine makes alike, with 10 or 20 Hz in turn."""
    time = np.arange(2 * sfreq) / sfreq
    x = np.random.default_rng(seed).integers(-40, 41, (count, 3, len(time))).astype(float)
    x[0::2, 0] += np.round(9 * np.sin(2 * np.pi * 10 * time))
    x[1::2, 2] += np.round(9 * np.sin(2 * np.pi * 20 * time))
    return x


def write_trials(sfreq):
    np.savez(f"{sfreq}.npz", X=signals(40, sfreq), y=np.resize([10, 20], 40), sfreq=sfreq, ch_names=CHANNELS)


def decoder(folder):
    model, trials = load_decoder(folder), Trials.of(signals(4, seed=1), 128, CHANNELS)
    return model.predict_proba(trials) if model.task == "classification" else model.predict(trials)


def backbone(folder):
    model = load_backbone(folder)
    return model(model.prepare(torch.tensor(signals(1, 200, seed=1) / 20).float()), CHANNELS).mean


def tokenizer(folder):
    return load_tokenizer(folder).tokenize(signals(2, seed=1), sfreq=128)


def mvp(folder):
    model = mvpformer.load_model(folder)
    if model.classes:
        return mvpformer.classify(model, Trials.of(signals(4, seed=1), 128, CHANNELS)).probabilities
    segments = torch.tensor(signals(1, seed=1)).float().view(1, 3, 8, 32).transpose(1, 2)[:, :4]
    return model.network(segments, torch.full((1, 3, 2), 3.0))[0, -1]


def listener(folder):
    eeg, voices = write_switch(Path(), 4)
    found = mindmix.attend(folder, eeg, voices, window=4)
    labels = mindmix.label(folder, mindmix.Pair(eeg, voices[0]))
    return np.concatenate([part.ravel() for part in (found.scores, found.backward, labels.probabilities)])


def encoder(folder):
    start = load_start(folder)
    model = Encoder(start.design, len(start.names.channels)).eval()
    model.load_state_dict({name.removeprefix("encoder."): value for name, value in start.weights.items()})
    return model(torch.tensor(signals(1, 16, seed=1) / 20).float(), model.electrodes[:3]).mean((1, 2))


OUTPUTS = {
    **dict.fromkeys(("csp", "tangent", "fb-tangent", "xdawn", "band-power", "cca", "regression"), decoder),
    **dict.fromkeys(("st-eegformer-rhop", "eegnet", "biot", "labram", "tfm", "tfm-biot"), decoder),
    **dict.fromkeys(("st-eegformer-pretrained", "tfm-pretrained"), backbone),
    **dict.fromkeys(("mvp", "mvp-published", "mvp-pretrained"), mvp),
    "tfm-tokenizer": tokenizer,
    "mindmix": listener,
    "mindmix-pretrained": encoder,
}
# The commands that made the checkpoints, with --updates 2
RUNS = {
    "st-eegformer-rhop": "eeg train 128.npz --model st-eegformer-pretrained --head rhop",
    "tfm-tokenizer": "eeg pretrain 200.npz --model tfm-tokenizer --length 2 --sizes "
    "codes=8,width=8,band_width=8,heads=1,decoder_depth=0,fusion_depth=0,frequency_depth=0,bins=20",
    "mvp": "mvp train 128.npz --start mvp-pretrained --lora --batch-size 4",
}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_released_model_gives_the_outputs_that_it_gave(name):
    for packed in Path(name).glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    with torch.no_grad():
        found = np.asarray(OUTPUTS[name](Path(name)))
    np.testing.assert_allclose(found, json.loads(Path(name, "outputs.json").read_text()), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_checkpoint_resumes(name, capsys):
    write_trials(128)
    write_trials(200)
    # A run that began afresh would stop after one update.
    assert runner(capsys)(*RUNS[name].split(), "--out", name, "--resume", "--updates", 1, "--json")["updates"] == 2
    assert runner(capsys)(*RUNS[name].split(), "--out", name, "--resume", "--updates", 3, "--json")["updates"] == 3
