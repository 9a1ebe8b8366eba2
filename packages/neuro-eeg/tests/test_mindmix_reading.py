"""Pairing EEG with sound, recognising repeated audio, and splitting."""

import re
import sys
from dataclasses import replace

import mne
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from heptad.neuro_eeg.mindmix import Pair, read_pairs
from heptad.neuro_eeg.mindmix.design import design_of
from heptad.neuro_eeg.mindmix.features import from_envelope, resampled
from heptad.neuro_eeg.mindmix.reading.audio import Clock, Sounds
from heptad.neuro_eeg.mindmix.reading.corpus import read_corpus
from heptad.neuro_eeg.mindmix.reading.pairs import row_numbers
from heptad.neuro_eeg.mindmix.repeats import heard
from heptad.neuro_eeg.mindmix.splits import hold_out
from heptad.neuro_eeg.mindmix.stretches import Stretch
from heptad.neuro_eeg.mindmix.synthetic import syllables, voiced
from heptad.neuro_eeg.mindmix.tallies import questions, shifts
from heptad.neuro_eeg.preparation import Reading
from heptad.neuro_eeg.recordings import read_trials
from heptad.shared import InputError
from heptad.shared.extras import install_command

SMALL, CLOCK = design_of("small"), Clock(64, 1280)
ENVELOPE, OTHER = (syllables(20, np.random.default_rng(seed)) for seed in range(2))


def copying(before=0.0, sfreq=128):
    """Return a recording whose first channel is the envelope itself, from `before` seconds on."""
    time = np.arange(round((before + 20) * sfreq)) / sfreq - before
    signals = np.stack([np.interp(time, np.arange(1280) / 64, ENVELOPE, 0), np.sin(20 * time)])
    return mne.io.RawArray(1e-5 * signals, mne.create_info(["Cz", "Fz"], sfreq, "eeg"), verbose="error")


def lag(first, second):
    """Return the shift at which two signals agree most, having checked that they do agree."""
    assert np.corrcoef(first, second)[0, 1] > 0.9
    return np.correlate(first, second, "full").argmax() - len(first) + 1


@pytest.mark.parametrize(
    ("known", "frames"),
    [
        ({"onset": 3.3}, 640),
        ({"event": "go"}, 640),
        ({"event": "early", "onset": 0.5}, 640),
        ({"onset": 8.31, "skip": 5.01, "duration": 10}, 319),
    ],
)
def test_eeg_and_sound_come_to_one_clock(known, frames):
    raw = copying(3.3).set_annotations(mne.Annotations([2.8, 3.3], 0, ["early", "go"]))
    (stretch,) = read_corpus([Pair(raw, (ENVELOPE, 64), **known)], SMALL).stretches
    assert abs(len(stretch) - frames) <= 1
    assert lag(stretch.eeg[0], stretch.sounds[0].envelope[0]) == 0


def test_epochs_start_the_sound_at_their_time_zero():
    raw = copying(1.0)
    epochs = mne.EpochsArray(raw.get_data()[None], raw.info, tmin=-1.0, verbose="error")
    (stretch,) = read_corpus([Pair(epochs, (ENVELOPE, 64))], SMALL).stretches
    assert lag(stretch.eeg[0], stretch.sounds[0].envelope[0]) == 0


def test_bad_and_lost_signal_is_cut_out_and_a_gap_ends_the_trial():
    raw = copying().set_annotations(mne.Annotations([4, 17], [1, 0], ["BAD_blink", "BAD boundary"]))
    raw._data[0, 520:600], raw._data[1, 1280:1290] = 1.0, np.nan
    corpus = read_corpus([Pair(raw, (ENVELOPE, 64))], SMALL)
    spans = [(stretch.first / 32, (stretch.first + len(stretch)) / 32) for stretch in corpus.stretches]
    np.testing.assert_allclose(spans, [(0, 3.75), (5.25, 9.75), (10.35, 17)], atol=0.05)
    assert [lag(stretch.eeg[0], stretch.sounds[0].envelope[0]) for stretch in corpus.stretches] == [0, 0, 0]
    assert "gap at 17 s" in " ".join(corpus.notes)


def test_resampling_in_pieces_has_no_seam_and_no_drift():
    rate = 512.02

    def read(start, stop):
        return np.sin(2 * np.pi * 3 * np.arange(start, stop) / rate)[None]

    found = resampled(read, 1, round(1200 * rate), rate, 32)[0]
    assert np.abs(found - np.sin(2 * np.pi * 3 * np.arange(len(found)) / 32))[32:-32].max() < 0.12


def test_every_form_of_a_sound_gives_its_envelope(tmp_path):
    wave = voiced(ENVELOPE, 150)
    soundfile.write(tmp_path / "a.flac", 0.1 * wave, 8000)
    soundfile.write(tmp_path / "b.WAV", np.c_[voiced(OTHER, 150, 11025), voiced(ENVELOPE, 150, 11025)], 11025)
    np.save(tmp_path / "c.npy", (ENVELOPE[:, None] - ENVELOPE.mean()) / ENVELOPE.std())
    np.savez(tmp_path / "d.npz", left=OTHER, right=ENVELOPE, fs=64)
    np.savetxt(tmp_path / "e.csv", ENVELOPE)
    np.savetxt(
        tmp_path / "f.csv", np.c_[np.arange(1280) / 64, ENVELOPE], delimiter=",", header="time,envelope", comments=""
    )
    sources = [tmp_path / name for name in ("a.flac", "b.WAV:right", "c.npy", "d.npz:right", "e.csv", "f.csv")]
    expected = from_envelope("", ENVELOPE, SMALL)
    for source in (*sources, (wave, 8000)):
        (sound,) = Sounds(SMALL).read(source, None, CLOCK)
        assert lag(sound.envelope[0], expected.envelope[0]) == 0
        assert heard([expected.rises], [sound.rises], 32)[0].mean() > 0.5, source


def test_a_tone_lies_in_its_mel_band():
    time = np.arange(16000) / 16000
    (sound,) = Sounds(SMALL.changed({"audio": "mel"})).read((np.sin(2000 * np.pi * time) * time, 16000), None, CLOCK)
    # 1 kHz is 1000 mel, and the 34 edges run from 78 to 2787 mel.
    assert sound.features[4:].mean(1).argmax() == round((1000 - 78) / (2787 - 78) * 33) - 1


def test_without_transformers_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=re.escape(install_command("neuro-eeg", "wav2vec2"))):
        Sounds(design_of("paper")).read((voiced(ENVELOPE[:64], 150), 8000), None, CLOCK)


def test_wav2vec2s_frames_are_those_of_the_model_at_their_times(tmp_path):
    import torch
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    from heptad.neuro_eeg.mindmix.reading.wav2vec import Wav2Vec2

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 8, "conv_dim": (4,) * 7}
    # Without layers of attention and a norm over time, a frame depends on its neighbours alone.
    local = {"num_hidden_layers": 0, "feat_extract_norm": "layer", "num_conv_pos_embeddings": 4}
    model = Wav2Vec2Model(Wav2Vec2Config(**sizes, **local)).eval()
    model.save_pretrained(tmp_path)
    wave = np.random.default_rng(0).standard_normal(160_000, np.float32)
    whole = model(torch.from_numpy((wave - wave.mean()) / wave.std())[None]).last_hidden_state[0].detach().numpy()
    # The model's frame n is centred 12.5 ms after n / 50 s.
    expected = 0.625 * whole[:-1] + 0.375 * whole[1:]
    np.testing.assert_allclose(Wav2Vec2(str(tmp_path), 50, "cpu")(wave, 500).T[1:499], expected, atol=0.01)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    for name in ("S01.edf", "a b.wav", "c+d.wav", "e.wav"):
        (tmp_path / name).touch()
    text = "\ufeffEEG file;Attended;Unattended;Subject;Onset (s);Row\r\n\r\n"
    text += "S01.edf;a b.wav:left;c+d.wav + e.wav;ann;1,5;2-3\r\n"
    (tmp_path / "pairs.csv").write_text(text + "S01.edf;e.wav;;;0;\r\n", "utf-8")
    first, second = read_pairs(tmp_path / "pairs.csv", listener="bob")
    assert (first.audio, first.listener, first.onset, first.rows) == (f"{tmp_path}/a b.wav:left", "ann", 1.5, (2, 3))
    assert first.ignored == [f"{tmp_path}/c+d.wav", f"{tmp_path}/e.wav"]
    assert (second.listener, second.onset, second.ignored) == ("bob", 0, ())


@given(
    st.lists(st.tuples(st.integers(1, 50), st.integers(0, 5)), min_size=1, max_size=4),
    st.text("019-,;. x٣", max_size=6),
)
@settings(max_examples=25)
def test_rows_read_back_and_other_text_is_refused_or_in_range(spans, text):
    spelt = ", ".join(f"{first}-{first + more}" if more else str(first) for first, more in spans)
    assert set(row_numbers(spelt)) == {first + step for first, more in spans for step in range(more + 1)}
    try:
        assert min(row_numbers(text)) >= 1
    except InputError as error:
        assert "1-4,7" in str(error)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("eeg.npz,gone.wav,", r"line 2, column 'audio'.*names no file"),
        ("eeg.npz,text.wav,", "line 2: .*cannot be read as audio"),
        ("eeg.npz,silent.wav,", "is silent"),
        ("eeg.npz,silent.wav:right,", "has 1 channel, and none is 'right'"),
        ("eeg.npz,slow.npy,", "does not state its rate.*--audio-rate"),
        ("eeg.npz,holes.npy,", "has no number at 2.00 s"),
        ("eeg.npz,bands.npy,", "holds 3 signals, and the EEG has 1 trial"),
        ("eeg.npz,,", "holds no variable `envelope`"),
        ("eeg.npz,good.npy,0\neeg.npz,good.npy,", "line 3, column 'onset'.*other rows have one"),
        ("eeg.npz,good.npy,3000", "nothing is left from 3000 s"),
        ("eeg.npz,good.npy,\neeg.npz,good.npy,", "line 3: .*is also in .*line 2"),
    ],
)
def test_bad_pairs_are_named(tmp_path, rows, message):
    np.savez(tmp_path / "eeg.npz", eeg=np.stack([ENVELOPE, OTHER]), sfreq=64)
    holes = np.where(np.arange(1280) == 128, np.nan, ENVELOPE)
    for name, array in {"good": ENVELOPE, "slow": ENVELOPE[::2], "holes": holes, "bands": [ENVELOPE] * 3}.items():
        np.save(tmp_path / name, array)
    soundfile.write(tmp_path / "silent.wav", np.zeros(8000), 8000)
    (tmp_path / "text.wav").write_text("no sound")
    (tmp_path / "pairs.csv").write_text(f"eeg,audio,onset\n{rows}\n")
    with pytest.raises(InputError, match=message):
        read_corpus(read_pairs(tmp_path / "pairs.csv"), SMALL)


def test_a_scale_for_each_trial_and_channel_is_applied_and_shows_the_axes(tmp_path):
    generator = np.random.default_rng(0)
    counts, scale = generator.integers(-99, 99, (3, 200, 5), np.int8), generator.uniform(0.5, 2, (3, 1, 5))
    np.savez(tmp_path / "a.npz", eeg=counts, scale=scale, sfreq=64)
    found = read_trials(tmp_path / "a.npz", labelled=False).signals
    np.testing.assert_allclose(found, (counts * scale).swapaxes(1, 2), rtol=1e-5)


def test_repeated_audio_is_found_where_it_is_and_nowhere_else():
    fresh = syllables(600, np.random.default_rng(5))
    mixed = np.r_[fresh[:641], 7 * ENVELOPE[300:940], np.zeros(639)]
    known, *asked = (from_envelope("", x, SMALL).rises for x in (np.r_[ENVELOPE, np.zeros(640)], mixed, fresh[700:]))
    partly, never = heard([known], asked, 32)
    assert partly[335:625].all()
    assert not partly[:300].any()
    assert not partly[720:].any()
    assert not never.any()


@pytest.mark.parametrize("by", ["trials", "listeners"])
@pytest.mark.parametrize(
    "stories", [[[0] * 5] * 3, [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [2, 0, 4, 1, 3]], [[0], [0], [0]]]
)
def test_no_trial_and_no_audio_is_on_both_sides(stories, by):
    sounds = [from_envelope(str(n), syllables(30, np.random.default_rng(n)), SMALL) for n in range(5)]
    blank = Stretch(eeg=np.zeros((1, 960), np.float32), channels=("Cz",))
    stretches = [
        replace(blank, sounds=(sounds[story],), trial=f"{who} {number}", listener=str(who))
        for who, own in enumerate(stories)
        for number, story in enumerate(own)
    ]
    for fold in range(3):
        split = hold_out(stretches, SMALL, by, fold, 3)
        ours, theirs = (
            {(s.sounds[0].name, s.first + frame) for s in part for frame in range(len(s))}
            for part in (split.training, split.held)
        )
        assert len(ours) > len(theirs) > 0
        assert not ours & theirs
        apart = "listener" if by == "listeners" else "trial"
        shared = {getattr(s, apart) for s in split.training} & {getattr(s, apart) for s in split.held}
        assert not shared or (len(stories[0]) == 1 and "no other trials" in split.how)


def test_a_window_is_matched_against_those_that_do_not_overlap_it_and_no_shift_fits_one():
    block = Stretch(eeg=np.zeros((1, 320), np.float32), channels=("Cz",))
    asked = questions(block, 64, 32)
    expected = {(32 * i, 32 * i, 32 * j) for i in range(9) for j in range(9) if abs(i - j) >= 2}
    assert {(true[0], true[2], other[2]) for true, other in asked["match"].tolist()} == expected
    assert asked["retrieval"][1, :, 2].tolist() == [64, 128, 192, 256, 0]
    assert all(shift % 32 == 16 for shift in shifts(block, 32, 5))


@pytest.mark.real_data
def test_the_listening_data_read_as_they_are(data):
    folder = data / "eeg-audio"
    stacked = read_corpus([Pair(folder / "dtu/S01.npz", folder / "dtu/envelope.npy", rows=[1])], SMALL).stretches[0]
    original = read_corpus([Pair(folder / "originals/DTU_S1_000.npz", reading=Reading(sfreq=64))], SMALL).stretches[0]
    assert np.corrcoef(stacked.eeg.ravel(), original.eeg.ravel())[0, 1] > 0.995
    np.testing.assert_allclose(stacked.sounds[0].envelope, original.sounds[0].envelope, atol=1e-3)
    (talkers,) = read_corpus([Pair(folder / "two_talkers.npz", rows=[5])], SMALL).stretches
    assert (talkers.eeg.shape, [len(sound) for sound in talkers.sounds]) == ((128, 1920), [1920, 1920])
