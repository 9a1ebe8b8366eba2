"""ST-EEGFormer's encoder against braindecode's, its autoencoder, and the import of weights."""

import json
import shutil
import warnings

import numpy as np
import pytest
import torch

from heptad.neuro_eeg.backbone import Shape
from heptad.neuro_eeg.corpus import Corpus
from heptad.neuro_eeg.networks.storage import load_backbone, new_backbone
from heptad.neuro_eeg.st_eegformer.autoencoder import MaskedAutoencoder, choose_visible, masked_error
from heptad.neuro_eeg.st_eegformer.encoder import Encoder, to_patches
from heptad.neuro_eeg.st_eegformer.pretraining import pretrain_autoencoder, relative_error, standardised
from heptad.neuro_eeg.st_eegformer.slots import SLOTS
from heptad.neuro_eeg.trials import Trials
from heptad.shared import InputError

NAMES, ROWS = ("C3", "Cz", "C4", "T7"), [130, 110, 2, 65]
TINY = {"width": 32, "depth": 1}


def oracle(**options):
    """braindecode's model with every weight random: a table of zeros or a norm of ones would hide mistakes."""
    with warnings.catch_warnings(action="ignore"):
        from braindecode.models import STEEGFormer
    torch.manual_seed(0)
    sizes = {"n_outputs": 3, "n_chans": 4, "n_times": 100, "embed_dim": 32, "depth": 3, "num_heads": 4}
    model = STEEGFormer(**sizes | {"chan_pos_idx": ROWS} | options).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    made = Encoder(32, 2, 4).eval()
    torch.nn.init.normal_(made.table.weight)
    return made


@pytest.mark.parametrize("options", [{"global_pool": "avg"}, {"global_pool": "cls", "patch_size": 8, "mlp_ratio": 2}])
def test_imported_weights_give_braindecodes_logits_and_tokens(tmp_path, options):
    theirs, x = oracle(**options), torch.randn(5, 4, 100)
    theirs.save_pretrained(tmp_path)
    ours = load_backbone(tmp_path)(x, ("EEG C3-Ref", "cz", "C4..", "T3"))
    pooled = ours.mean if options["global_pool"] == "avg" else ours.summary
    torch.testing.assert_close(theirs.final_layer(pooled), theirs(x), atol=1e-5, rtol=0)
    tokens = theirs(x, return_features=True)["features"]
    torch.testing.assert_close(ours.tokens.transpose(1, 2).flatten(1, 2), tokens, atol=1e-5, rtol=0)


def test_a_model_with_rows_of_its_own_keeps_them_by_name(tmp_path):
    import mne

    info = mne.create_info(list(NAMES), 128.0, "eeg")
    theirs, x = oracle(chan_pos_idx=[7, 130, 0, 1], chs_info=info["chs"]), torch.randn(2, 4, 100)
    theirs.save_pretrained(tmp_path)
    ours = load_backbone(tmp_path)(x.flip(1), NAMES[::-1])
    torch.testing.assert_close(theirs.final_layer(ours.mean), theirs(x), atol=1e-5, rtol=0)


def test_a_hub_name_is_downloaded_and_a_failure_says_what_to_do(tmp_path, monkeypatch):
    oracle().save_pretrained(tmp_path / "hub")

    def download(name, file):
        if name != "lab/model":
            raise OSError("404 Client Error")
        return str(tmp_path / "hub" / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert load_backbone("lab/model").settings["depth"] == 3
    with pytest.raises(InputError, match=r"lab/other.*404.*in a folder"):
        load_backbone("lab/other")


def test_folders_that_are_no_steegformer_are_refused_with_the_cause(tmp_path):
    oracle().save_pretrained(tmp_path / "whole")
    for cause, damage in {
        "pickled": lambda folder: (folder / "model.safetensors").unlink(),
        "damaged": lambda folder: (folder / "model.safetensors").write_bytes(b"half"),
        "num_heads": lambda folder: (folder / "config.json").write_text("{}"),
        "multiple of the heads": lambda folder: (folder / "config.json").write_text('{"num_heads": 5}'),
    }.items():
        damage(folder := shutil.copytree(tmp_path / "whole", tmp_path / str(len(cause)), dirs_exist_ok=True))
        with pytest.raises(InputError, match=cause):
            load_backbone(folder)


@pytest.mark.real_data
def test_the_slots_are_the_published_ones(data):
    published = json.loads((data / "eeg/steegformer_channel_slots.json").read_text())
    assert {name.upper(): row for name, row in published.items()} == {name: i for i, name in enumerate(SLOTS[:142])}


def test_the_published_sizes_have_their_weights():
    with torch.device("meta"):
        counts = [
            sum(map(torch.numel, new_backbone("st-eegformer", p, {}).parameters())) for p in ("paper-small", "paper")
        ]
    assert [round(count / 1e6) for count in counts] == [25, 302]


def test_channels_count_by_name_and_not_by_position(encoder):
    x, order = torch.randn(3, 4, 64), [2, 0, 3, 1]
    plain = encoder(x, NAMES)
    moved = encoder(x[:, order], [NAMES[i] for i in order])
    torch.testing.assert_close(moved.mean, plain.mean)
    torch.testing.assert_close(moved.tokens, plain.tokens[:, order])
    assert (encoder(x[:, order], NAMES).mean - plain.mean).abs().max() > 1e-2


@pytest.mark.parametrize("training", [False, True])
def test_the_short_way_to_the_mean_has_its_value_and_gradient(training):
    encoder, x = Encoder(32, 3, 4, dropout=0, drop_path=0.5).train(training), torch.randn(6, 4, 48, requires_grad=True)
    results = []
    for way in (encoder.mean, lambda *given: encoder(*given).mean):
        torch.manual_seed(0)
        results.append([mean := way(x, NAMES), *torch.autograd.grad(mean.square().sum(), x)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
    torch.manual_seed(0)
    with torch.no_grad():
        torch.testing.assert_close(encoder.mean(x, NAMES), results[0][0])


def test_an_unknown_channel_leaves_the_others_in_their_places(encoder):
    x = torch.randn(2, 4, 32)
    before = encoder(x, NAMES).mean
    encoder.adopt(Shape((*NAMES, "E17"), 32, 128.0))
    assert encoder.unplaced((*NAMES, "E17")) == ["E17"]
    assert torch.equal(encoder(x, NAMES).mean, before)


@pytest.mark.parametrize(("channels", "segments"), [(3, 7), (1, 4), (19, 5)])
def test_patches_are_time_major_and_exactly_a_quarter_stays(channels, segments):
    x = torch.randn(2, channels, 16 * segments + 5)
    patches = to_patches(x)
    assert torch.equal(patches[:, 2 * channels + channels - 1], x[:, -1, 32:48])
    assert torch.equal(patches.unflatten(1, (-1, channels)).transpose(1, 2).flatten(2), x[..., :-5])
    kept = choose_visible(torch.rand(patches.shape[:2]))
    assert [len(set(row)) for row in kept.tolist()] == [segments * channels // 4] * 2


def test_hidden_samples_change_the_target_and_not_the_prediction(encoder):
    model, patches, kept = MaskedAutoencoder(encoder).eval(), torch.randn(2, 16, 16), choose_visible(torch.rand(2, 16))
    shown = torch.zeros(2, 16, 1).scatter(1, kept[..., None], 1.0)
    predicted, changed = model(patches, NAMES, kept), patches + (1 - shown)
    assert torch.equal(model(changed, NAMES, kept), predicted)
    assert not torch.allclose(model(patches + shown, NAMES, kept), predicted)
    assert not torch.allclose(masked_error(predicted, changed, kept), masked_error(predicted, patches, kept))


def test_the_loss_is_the_mean_over_hidden_patches_alone():
    patches, kept = torch.randn(2, 12, 16), choose_visible(torch.rand(2, 12))
    predicted = (patches + 3).requires_grad_()
    errors = masked_error(predicted, patches, kept)
    errors.sum().backward()
    torch.testing.assert_close(errors, torch.full((2,), 9.0))
    assert torch.equal(predicted.grad.any(-1), torch.ones(2, 12, dtype=bool).scatter(1, kept, False))


def common_source(names, sfreq, seconds, seed, name):
    """One slow signal on all channels, so that a hidden patch can be read from its neighbours."""
    generator = np.random.default_rng(seed)
    time = np.arange(round(sfreq * seconds)) / sfreq
    source = np.sin(2 * np.pi * (generator.uniform(2, 12, (48, 1, 1)) * time + generator.random((48, 1, 1))))
    noise = generator.standard_normal((48, len(names), len(time)))
    return Trials.of(20 * source + noise, sfreq, names, name=name, subjects=str(seed))


def test_pretraining_over_two_montages_beats_predicting_zero_and_is_saved(tmp_path):
    wide, other = ("F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2"), ("Fz", "Cz", "Pz", "Oz", "E1", "E2")
    sets = [
        [common_source(wide, 128, 0.5, seed, "a"), common_source(other, 250, 0.25, seed, "b")] for seed in (1, 2, 3)
    ]
    model, outcome = pretrain_autoencoder(Corpus(*sets[:2]), sizes={"depth": 1}, updates=120, out=tmp_path)
    assert outcome.best["masked_error"] < 0.6
    assert all(relative_error(model, standardised(trials), torch.device("cpu")) < 0.7 for trials in sets[2])
    saved, x = load_backbone(tmp_path), torch.randn(2, 6, 32)
    assert saved.seen == {"a": ["1"], "b": ["1"]}
    assert saved.unplaced(["E1", "C3", "Fp1"]) == ["Fp1"]
    assert torch.equal(saved(x, other).mean, model.encoder(x, other).mean)


def test_pretraining_repeats_and_keeps_the_dropout_of_fine_tuning():
    corpus = Corpus([common_source(NAMES, 128, 0.5, 1, "a")], [common_source(NAMES, 128, 0.5, 2, "a")])
    first, second = (pretrain_autoencoder(corpus, sizes=TINY | {"dropout": 0.5}, updates=4)[0] for _ in range(2))
    assert all(map(torch.equal, first.parameters(), second.parameters()))
    x = torch.randn(1, 4, 32)
    assert not torch.equal(first.encoder.train()(x, NAMES).summary, first.encoder(x, NAMES).summary)
