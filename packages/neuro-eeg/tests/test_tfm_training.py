"""Learning a vocabulary and learning from it, on synthetic rhythms."""

import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch

from heptad.neuro_eeg import NeuralDecoder, load_backbone, load_decoder, save_decoder
from heptad.neuro_eeg.backbone import Shape
from heptad.neuro_eeg.corpus import Corpus
from heptad.neuro_eeg.networks.storage import new_backbone
from heptad.neuro_eeg.preparation import Preparation
from heptad.neuro_eeg.tfm_tokenizer import load_tokenizer, save_tokenizer
from heptad.neuro_eeg.tfm_tokenizer.objectives import MaskedTokens, Tokenized
from heptad.neuro_eeg.tfm_tokenizer.pretraining import pretrain_on_tokens, train_tokenizer
from heptad.neuro_eeg.trials import Trials
from heptad.shared import InputError

TINY = {"codes": 24, "width": 16, "band_width": 16, "heads": 2, "decoder_depth": 1}
HERTZ = np.array([3, 10, 20])


def tones(count, seed, seconds=2, sfreq=200, channels=("C3", "C4")):
    """Trial i has the tone HERTZ[i % 3] on every channel."""
    generator, time = np.random.default_rng(seed), np.arange(seconds * sfreq) / sfreq
    shape = count, len(channels)
    waves = np.sin(2 * np.pi * (np.resize(HERTZ, count)[:, None, None] * time + generator.random((*shape, 1))))
    signals = 20 * waves + 4 * generator.standard_normal(waves.shape)
    return Trials.of(signals, sfreq, channels, subjects=str(seed), name=f"{seconds} s")


def corpus():
    return Corpus([tones(30, 0), tones(9, 1, 1, 128, ("Oz",))], [tones(12, 2)])


@pytest.fixture(scope="module")
def trained():
    return train_tokenizer(corpus(), sizes=TINY, updates=60, batch_size=23, learning_rate=1e-2)


def test_tones_get_tokens_of_their_own_and_held_out_reconstruction_beats_the_mean_spectrum(trained):
    tokenizer, outcome = trained
    tokens = tokenizer.tokenize(tones(60, 3).signals, 200)
    counts = np.array([np.bincount(tokens[tone::3].ravel(), minlength=24) for tone in range(3)])
    assert counts.max(0).sum() > 0.97 * counts.sum()
    assert outcome.best["relative_error"] < 0.5
    assert outcome.best["perplexity"] > len(HERTZ)
    assert tokenizer.codebook.norm(dim=1).max() < 1.001


def test_a_saved_tokenizer_keeps_its_tokens_window_subjects_and_record(trained, tmp_path):
    save_tokenizer(trained[0], tmp_path)
    loaded, signals = load_tokenizer(tmp_path), tones(3, 3, 5).signals
    np.testing.assert_array_equal(loaded.tokenize(signals, 200), trained[0].tokenize(signals, 200))
    assert (loaded.design.seconds, loaded.seen) == (2, {"2 s": ["0"], "1 s": ["1"]})
    assert (loaded.record["updates"], loaded.record["validation"]) == (60, trained[1].best)


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    options = {"sizes": TINY, "updates": 6, "batch_size": 23}
    unbroken, _ = train_tokenizer(corpus(), **options)

    def interrupt(fraction, remark):
        signal.raise_signal(signal.SIGTERM)

    assert train_tokenizer(corpus(), out=tmp_path, on_progress=interrupt, **options)[1].updates < 6
    train_tokenizer(corpus(), out=tmp_path, resume=True, **options)
    torch.testing.assert_close(load_tokenizer(tmp_path).state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("changes", [{"paths": "time"}, {"masking": "random"}, {"masking": "none"}, None])
def test_the_ablations_and_the_papers_objective_train_and_each_switch_changes_the_loss(changes):
    def loss(preset, sizes):
        return train_tokenizer(corpus(), preset=preset, sizes=sizes, updates=1, batch_size=8)[1].history[0]["loss"]

    assert 0 < loss("small" if changes else "paper", TINY | (changes or {})) != loss("small", TINY)


def test_trials_below_a_second_are_refused_by_their_sets_name():
    short = Trials.of(np.ones((4, 1, 100)), 128, ["Cz"], name="blinks")
    with pytest.raises(InputError, match=r"blinks: .* 1 s"):
        train_tokenizer(Corpus([short], [short]), updates=1)


def test_a_window_is_cut_from_longer_trials_and_one_that_they_cannot_fill_is_refused(tmp_path):
    train_tokenizer(corpus(), sizes=TINY | {"seconds": np.float32(1.5), "codes": np.int64(8)}, updates=1, out=tmp_path)
    assert load_tokenizer(tmp_path).frames == 2
    with pytest.raises(InputError, match="--length 10"):
        train_tokenizer(corpus(), sizes=TINY | {"seconds": 10}, updates=1)


@pytest.mark.parametrize(("trainer", "sizes"), [(train_tokenizer, TINY), (pretrain_on_tokens, {"width": 16})])
def test_a_run_is_not_resumed_against_other_validation_trials(trainer, sizes, tmp_path):
    trainer(corpus(), sizes=sizes, updates=1, out=tmp_path)
    assert trainer(corpus(), sizes=sizes, updates=2, out=tmp_path, resume=True)[1].updates == 2
    with pytest.raises(InputError, match="validation data"):
        trainer(Corpus(corpus().training, [tones(12, 3)]), sizes=sizes, updates=3, out=tmp_path, resume=True)


def test_pre_training_on_tokens_needs_the_tokenizers_filters_and_does_not_replace_its_folder(tmp_path):
    part = replace(tones(6, 0), preparation=Preparation(band=(1, 30)))
    filtered, options = Corpus([part], [part]), {"sizes": {"width": 16}, "updates": 1}
    tokenizer, _ = train_tokenizer(filtered, sizes=TINY, updates=1)
    with pytest.raises(InputError, match="pass --band 1,30"):
        pretrain_on_tokens(corpus(), tokenizer=tokenizer, **options)
    pretrain_on_tokens(filtered, tokenizer=tokenizer, out=tmp_path, **options)
    assert load_tokenizer(tmp_path).record["preparation"]["band"] == [1, 30]
    with pytest.raises(InputError, match="also the model that holds the tokenizer"):
        pretrain_on_tokens(filtered, tokenizer=tmp_path, out=tmp_path, **options)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"tokenizer": "mine"}, "--tokenizer"), ({"codes": 16}, "no size 'codes'"), ({"standardise": "no"}, "or false")],
)
def test_sizes_that_a_network_on_tokens_would_not_obey_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        pretrain_on_tokens(corpus(), sizes=sizes, updates=1)


def test_a_decoder_opens_after_its_tokenizers_folder_is_gone(trained, rhythms, tmp_path):
    save_tokenizer(trained[0], folder := tmp_path / "tokenizer")
    decoder = NeuralDecoder("tfm", sizes={"tokenizer": folder, "width": 16}, updates=1).fit(trials := rhythms(10))
    save_decoder(decoder, tmp_path / "decoder")
    shutil.rmtree(folder)
    np.testing.assert_array_equal(
        load_decoder(tmp_path / "decoder").predict_proba(trials), decoder.predict_proba(trials)
    )
    assert load_backbone(tmp_path / "decoder").seen.items() >= trained[0].seen.items()


@pytest.mark.parametrize("model", ["tfm", "tfm-biot"])
def test_a_decoder_learns_from_tokens_without_moving_its_tokenizer_and_one_folder_holds_both(
    model, trained, rhythms, tmp_path
):
    tokenizer, test = trained[0], rhythms(20, seed=1)
    sizes = {"tokenizer": tokenizer, "width": 32, "depth": 1}
    decoder = NeuralDecoder(model, sizes=sizes, epochs=8, batch_size=16, learning_rate=1e-2).fit(rhythms(40))
    assert decoder.score(test) >= 0.9
    assert decoder.pretrained_on() == tokenizer.seen
    save_decoder(decoder, tmp_path)
    np.testing.assert_array_equal(load_decoder(tmp_path).predict_proba(test), decoder.predict_proba(test))
    torch.testing.assert_close(load_tokenizer(tmp_path).state_dict(), tokenizer.state_dict(), rtol=0, atol=0)


def test_a_backbone_in_training_mode_tokenizes_without_dropout_and_finds_channels_by_name():
    tokenizer, _ = train_tokenizer(corpus(), sizes=TINY | {"dropout": 0.5}, updates=1, batch_size=8)
    backbone, signals = new_backbone("tfm", "small", {"tokenizer": tokenizer}), torch.randn(4, 2, 800)
    backbone.adopt(Shape(("T3", "Cz"), 800, 200))
    tokens = backbone.train().prepare(signals)
    np.testing.assert_array_equal(tokens, tokenizer.tokenize(signals.numpy(), 200))
    summary = backbone(tokens, ["T3", "Cz"]).summary
    torch.testing.assert_close(backbone(tokens.flip(1), ["EEG CZ-REF", "T7"]).summary, summary)
    assert not torch.allclose(backbone(tokens.flip(1), ["T3", "Cz"]).summary, summary, atol=1e-4)


@pytest.mark.parametrize("model", ["tfm", "tfm-biot", "labram"])
def test_masked_pre_training_beats_the_tokens_frequencies_and_saves_an_ordinary_backbone(model, trained, tmp_path):
    options = {"sizes": {"depth": 1}, "updates": 25, "batch_size": 20, "learning_rate": 1e-2, "out": tmp_path}
    backbone, outcome = pretrain_on_tokens(corpus(), model=model, tokenizer=trained[0], **options)
    assert outcome.best["cross_entropy"] < outcome.best["frequencies_alone"] - 0.2
    loaded = load_backbone(tmp_path)
    assert (loaded.name, loaded.seen, loaded.unplaced(["Oz", "Pz"])) == (model, trained[0].seen, ["Pz"])
    torch.testing.assert_close(loaded.state_dict(), backbone.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("model", ["tfm", "tfm-biot", "labram"])
def test_a_hidden_place_is_predicted_without_sight_of_it(model):
    torch.manual_seed(0)
    backbone, tokens = new_backbone(model, "small", {"depth": 1}), torch.randint(200, (1, 2, 3))
    backbone.adopt(Shape(("C3", "C4"), 600, 200))
    inputs = torch.randn(1, 2, 600) if model == "labram" else tokens
    changed = inputs.clone()
    changed[0, 0, : inputs.shape[2] // 3] += torch.arange(inputs.shape[2] // 3) % 7 + 1
    parts = [Tokenized(each, tokens, ("C3", "C4")) for each in (inputs, changed)]
    task, hidden = MaskedTokens(backbone, 256, parts, []).eval(), torch.tensor([[[1, 0, 1], [0, 1, 0]]]).bool()
    first, second = (task(part, torch.arange(1), hidden) for part in parts)
    assert torch.equal((first == second).all(-1), hidden)
