"""Training and using a model, on synthetic listeners."""

import csv
import signal
from dataclasses import replace

import mne
import numpy as np
import pytest
import soundfile
import torch

from harness.commands import runner
from heptad.neuro_eeg import mindmix
from heptad.neuro_eeg.mindmix import Pair
from heptad.neuro_eeg.mindmix.synthetic import CHANNELS, listening, syllables, voiced, write_study, write_switch
from heptad.shared import InputError

QUICK = {"batch": 16, "width": 8, "codes": 16, "features": 4, "rank": 4, "learning_rate": 0.03}
SIZES = ",".join(f"{name}={value}" for name, value in QUICK.items())


@pytest.fixture
def run(capsys):
    return runner(capsys, "mindmix")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mindmix")
    table = write_study(folder, listeners=2, trials=4, seconds=20, strength=1.0)
    write_switch(folder, 15, strength=1.0)
    mindmix.train(table, folder / "model", settings=QUICK, updates=60)
    return folder


def raw_of(signals, names=CHANNELS):
    return mne.io.RawArray(1e-6 * signals, mne.create_info(list(names), 64, "eeg"), verbose="error")


def accuracy(record, task):
    return next(score for score in record["scores"] if score["task"] == task)


def test_a_response_is_decoded_beside_the_backward_model_and_shifted_eeg_is_at_chance(study, run):
    record = run("evaluate", study / "model", study / "pairs.csv", "--windows", 2, "--json")
    match = accuracy(record, "match")
    assert min(match["mindmix"], match["backward"], accuracy(record, "attention")["mindmix"]) > 0.95
    assert abs(match["shifted"] - 0.5) < 0.1
    assert (record["seconds"], record["repeated_audio"], record["warnings"]) == (40, 0, [])


def test_audio_that_is_five_seconds_out_scores_chance(study):
    generator = np.random.default_rng(1)
    followed, other = syllables(300, generator), syllables(300, generator)
    raw = raw_of(listening(followed, 1.0, generator))
    found = mindmix.attend(study / "model", raw, [(np.roll(followed, 320), 64), (other, 64)], window=1)
    assert abs(found.shares["mindmix"][0] - 0.5) < 0.08


def test_null_the_whole_pipeline_scores_chance_on_unrelated_inputs():
    generator = np.random.default_rng(0)

    def unrelated(seconds):
        first, second = syllables(seconds, generator), syllables(seconds, generator)
        return Pair(
            raw_of(10 * generator.standard_normal((4, 64 * seconds)), CHANNELS[:4]), (first, 64), [(second, 64)]
        )

    model = mindmix.train(unrelated(120), settings=QUICK | {"window": 0.5}, hold_out="none", updates=60).model
    new = unrelated(1200)
    found = mindmix.attend(model, new.eeg, [new.audio, *new.ignored], window=0.5)
    assert len(found.choices) == 2400
    assert abs(found.shares["mindmix"][0] - 0.5) < 0.03


def test_training_audio_is_recognised_in_another_file(study, run, tmp_path):
    wave, rate = soundfile.read(study / "low1.flac")
    soundfile.write(tmp_path / "copy.wav", 0.3 * wave[3 * rate + 40 :], rate)
    arguments = study / "model", study / "S1_trial1.npz", tmp_path / "copy.wav", "--onset", 3.005, "--windows", 5
    assert "shifted EEG" in run("evaluate", *arguments, "--plot", tmp_path / "scores.svg")
    assert "Warning: The same audio is on both sides" in run.stderr
    assert "of this audio was heard in training" in (tmp_path / "scores.svg").read_text()


def test_attend_follows_a_switch_in_any_order_of_candidates_and_channels(study, run, tmp_path):
    low, high, out = study / "low.flac", study / "high.flac", tmp_path / "decisions.csv"
    record = run("attend", study / "model", study / "switch.npz", low, high, "--out", out, "--json")
    assert (record["choices"], record["onsets"]) == ([0, 0, 0, 1, 1, 1], [0, 5, 10, 15, 20, 25])
    assert [row["attended"] for row in csv.DictReader(out.open())] == [str(low)] * 3 + [str(high)] * 3
    model, order = mindmix.load_model(study / "model"), np.random.default_rng(0).permutation(16)
    assert np.array_equal(mindmix.attend(model, study / "switch.npz", [high, low]).scores[:, ::-1], record["scores"])
    assert mindmix.attend(model, study / "switch.npz", [low, low]).choices.tolist() == [-1] * 6
    shuffled = raw_of(np.load(study / "switch.npz")["eeg"][order], [f"EEG {CHANNELS[n].upper()}" for n in order])
    np.testing.assert_allclose(mindmix.attend(model, shuffled, [low, high]).scores, record["scores"], atol=1e-3)
    fewer = mindmix.attend(model, shuffled.drop_channels(["EEG OZ"]), [low, high])
    assert fewer.choices.tolist() == record["choices"]
    assert "lacks Oz" in " ".join(fewer.notes)


def test_retrieve_finds_the_clip_and_the_place(study, run):
    clips = [study / name for name in ("high4.flac", "low4.flac", "low.flac")]
    record = run("retrieve", study / "model", study / "S2_trial4.npz", *clips, "--onset", 3.25, "--window", 8, "--json")
    best = [hit for hit in record["hits"] if hit["rank"] == 1]
    assert [(hit["clip"], hit["position"]) for hit in best] == [(str(clips[1]), 3.25), (str(clips[1]), 11.25)]
    assert all(hit["score"] > hit["control"] for hit in best)


def test_the_head_finds_labels_planted_in_the_eeg_and_the_control_those_in_the_sound():
    generator = np.random.default_rng(0)

    def pairs(planted):
        for number in range(12):
            envelope, calm = syllables(12, generator), number % 2
            signals = listening(envelope, 0.3, generator)
            if calm and planted == "eeg":
                signals[-4:] += 30 * np.sin(2 * np.pi * 10 * np.arange(768) / 64)
            elif calm:
                envelope = np.repeat(envelope, 3)[:768]
            yield Pair(raw_of(signals), (envelope, 64), label=["tense", "calm"][calm], split="test" * (number > 7))

    scores = {}
    for planted, updates in (("eeg", 70), ("sound", 1)):
        data = list(pairs(planted))
        model = mindmix.train(
            data, head=True, settings=QUICK | {"transformer": False}, hold_out="none", updates=updates
        ).model
        result = mindmix.evaluate(model, data, windows=[10])
        scores[planted] = result.scores[0]
        if planted == "eeg":
            assert mindmix.label(model, data[-1]).predicted == ["calm"] * 6
    assert scores["eeg"].mindmix > 0.95
    assert max(scores["eeg"].audio_only, scores["eeg"].shifted) < 0.75
    assert scores["sound"].audio_only > 0.85
    assert "Sound alone" in " ".join(result.warnings)


def test_pretraining_learns_and_its_encoder_starts_stage_two(study, run, tmp_path):
    options = "--sizes", "span=2,width=16", "--learning-rate", 0.01, "--json"
    # All channels see one source, so a masked patch can be told from its neighbours.
    noise = np.random.default_rng(0).standard_normal((17, 6400))
    np.savez(tmp_path / "rest.npz", eeg=noise[0] + 0.05 * noise[1:], sfreq=64, ch_names=CHANNELS)
    record = run("pretrain", tmp_path / "rest.npz", "--out", tmp_path / "encoder", "--updates", 150, *options)
    assert record["validation"]["code_accuracy"] > 2 * record["validation"]["commonest_code"]
    assert record["validation"]["phase_error"] < 0.85
    pair, still = Pair(study / "S1_trial1.npz", study / "low1.flac"), {"learning_rate": 1e-9}
    whole, some = (
        mindmix.train(pair, pretrained=tmp_path / "encoder", settings=still, channels=kept, hold_out="none", updates=1)
        for kept in (None, ["Cz", "F3"])
    )
    torch.testing.assert_close(some.model.network.encoder.electrodes, whole.model.network.encoder.electrodes[[3, 9]])
    assert "--from" in run("evaluate", tmp_path / "encoder", study / "pairs.csv", status=2)
    for resume in (False, True):
        made = mindmix.train(
            pair, tmp_path / "m", pretrained=tmp_path / "encoder", hold_out="none", updates=1 + resume, resume=resume
        )
    assert [row["update"] for row in made.outcome.history] == [1, 2]
    with pytest.raises(InputError, match="fixes width=16"):
        mindmix.train(pair, pretrained=tmp_path / "encoder", settings={"width": 32})


def test_ctrl_c_in_the_first_fold_is_not_blamed_on_the_data(study):
    def interrupt(fraction, remark):
        if "loss" in remark:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        mindmix.crossvalidate(study / "pairs.csv", folds=2, settings=QUICK, updates=50, on_progress=interrupt)


def test_an_interrupted_run_resumes_to_the_same_weights(study, tmp_path):
    pair, options = (
        Pair(study / "S1_trial1.npz", study / "low1.flac"),
        {"settings": QUICK, "hold_out": "none", "updates": 4},
    )

    def interrupt(fraction, remark):
        if remark.startswith("epoch"):
            signal.raise_signal(signal.SIGINT)

    assert mindmix.train(pair, tmp_path, on_progress=interrupt, **options).outcome.stopped == "interrupt"
    mindmix.train(pair, tmp_path, resume=True, **options)
    weights = mindmix.train(pair, **options).model.network.state_dict()
    torch.testing.assert_close(mindmix.load_model(tmp_path).network.state_dict(), weights, rtol=0, atol=0)


def test_the_published_form_trains_on_short_clips_of_two_kinds(tmp_path):
    generator, pairs = np.random.default_rng(0), []
    for number in range(6):
        envelope = syllables(2, generator)
        raw = raw_of(listening(envelope, 1.0, generator)[: 4 + number // 4], CHANNELS[: 4 + number // 4])
        pairs.append(Pair(raw, (voiced(envelope, 150), 8000), kind=["speech", "Music"][number % 2]))
    tiny = {"audio": "mel", "width": 10, "depth": 1, "codes": 16, "features": 8, "rank": 4, "group": 2, "batch": 8}
    mindmix.train(pairs, tmp_path, preset="paper", settings=tiny, hold_out="none", updates=2)
    model = mindmix.load_model(tmp_path)
    assert model.network.fusion.maps.flatten(1).any(1).tolist() == [True, True]
    assert [score.task for score in mindmix.evaluate(model, pairs).scores] == ["match"]
    assert len(mindmix.retrieve(model, pairs[0].eeg, [pair.audio for pair in pairs], kind="music").hits) == 3
    with pytest.raises(InputError, match="music, speech, and needs to be told which"):
        mindmix.evaluate(model, [replace(pair, kind="") for pair in pairs])


def test_crossvalidation_scores_each_trial_once_on_unheard_audio(study, run):
    pairs = study / "S1_trial1.npz", study / "low1.flac"
    record = run("crossvalidate", *pairs, "--folds", 2, "--updates", 1, "--windows", 4, "--sizes", SIZES, "--json")
    assert (record["seconds"], record["repeated_audio"]) == (20, 0)
    assert accuracy(record, "match")["backward"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("attend model switch.npz low.flac", "two sounds or more"),
        ("attend model switch.npz low.flac high.flac --out low.flac", "is also an input"),
        ("attend model switch.npz low.flac high.flac --window 100", "lasts 30 s"),
        ("attend model switch.npz low.flac high.flac --kind music", "knows the kinds of sound speech, not music"),
        ("attend model switch.npz low.flac high.flac --names " + ",".join("abcdefghijklmnop"), "none of the model's"),
        ("label model switch.npz low.flac", "has no head"),
        ("train switch.npz low.flac --out model --from model", "is also the model to start from"),
        ("train switch.npz low.flac --out new --sizes wide=3", "there is no setting wide"),
        ("train switch.npz low.flac --out new --head", "a head needs 2 to 100 labels"),
        ("train switch.npz low.flac --out new --duration 4", "too little"),
    ],
)
def test_misuse_is_explained(study, run, monkeypatch, arguments, message):
    monkeypatch.chdir(study)
    assert message in run(*arguments.split(), status=2)
    assert not (study / "new").exists()
