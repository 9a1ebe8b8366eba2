"""ST-EEGFormer beside braindecode's, its masked pre-training, the paper's promises, and the six protocols.

agreement    logits and CPU time against braindecode's STEEGFormer, with copied weights
masked       pre-training on four sets, and the error on their test parts
population   bci_iv_2b with all subjects in one model, beside EEGNet
promises     probing, pre-training, heads and widths, on the same
amounts      accuracy against trials per subject
protocols    all six for ST-EEGFormer, on bci_iv_2b and ssvep_exo

The parts of eeg_protocols.py run too, and may be named.
"""

import time
from functools import partial

import eeg_protocols
import numpy as np
import torch
from real_sets import corpus, load, run_parts

from heptad.neuro_eeg.catalogue import make_decoder
from heptad.neuro_eeg.st_eegformer import Encoder, from_braindecode
from heptad.neuro_eeg.st_eegformer.pretraining import pretrain_autoencoder, relative_error, standardised
from heptad.neuro_eeg.st_eegformer.slots import SLOTS
from heptad.neuro_eeg.trials import TEST, TRAIN, VALIDATION

SETS = ("bci_iv_2b", "eegmat", "ssvep_exo", "muse_p300")
# Chosen on the validation part of bci_iv_2b.
TUNED = {"augment": True, "learning_rate": 2e-3, "layer_decay": 1.0, "mixup": 0.0}


def agreement():
    for preset, channels, batch, rounds in (("small", 3, 32, 30), ("small", 19, 4, 20), ("paper-small", 3, 4, 10)):
        yield f"{preset}, {channels} channels", partial(beside_braindecode, preset, channels, batch, rounds)


def beside_braindecode(preset, channels, batch, rounds):
    from braindecode.models import STEEGFormer

    torch.manual_seed(0)
    sizes = Encoder.presets[preset]
    shape = {"embed_dim": sizes["width"], "depth": sizes["depth"], "num_heads": sizes["heads"]}
    theirs = STEEGFormer(n_outputs=2, n_chans=channels, n_times=512, chan_pos_idx=range(channels), **shape).eval()
    torch.nn.init.normal_(theirs.channel_pos.embedding.weight)
    encoder, x = from_braindecode(theirs.state_dict(), shape), torch.randn(batch, channels, 512)
    sides = {"heptad": lambda: theirs.final_layer(encoder.mean(x, SLOTS[:channels])), "braindecode": lambda: theirs(x)}
    row = {"difference": (sides["heptad"]() - sides["braindecode"]()).abs().max().item()}
    for work, backward in (("forward", False), ("with backward", True)):
        seconds = {name: [] for name in sides}
        for turn in range(rounds):
            for name in sorted(sides, reverse=turn % 2):
                start = time.process_time()
                with torch.set_grad_enabled(backward):
                    logits = sides[name]()
                if backward:
                    logits.sum().backward()
                seconds[name].append(time.process_time() - start)
        ratios = np.divide(seconds["heptad"], seconds["braindecode"])
        row[work] = {
            "ms": float(1000 * np.median(seconds["heptad"])),
            "ratio quartiles": np.percentile(ratios, [25, 50, 75]).tolist(),
        }
    return row


def visible(patches, channels, kept):
    """Return the patches as (batch, S, C, 16), and which of them are visible."""
    shown = torch.zeros(patches.shape[:2]).scatter(1, kept, 1.0)
    return patches.unflatten(1, (-1, len(channels))), shown.unflatten(1, (-1, len(channels)))[..., None]


def across_electrodes(patches, channels, kept):
    """The mean of the visible patches of the same moment, shrunk as if there were one more, of zeros."""
    grid, shown = visible(patches, channels, kept)
    return ((grid * shown).sum(2, keepdim=True) / (shown.sum(2, keepdim=True) + 1)).expand_as(grid).flatten(1, 2)


def along_time(patches, channels, kept):
    """Straight lines between the visible samples of each channel."""
    grid, shown = (part.expand(-1, -1, -1, 16).transpose(1, 2).flatten(2) for part in visible(patches, channels, kept))
    filled, time = torch.zeros_like(grid), np.arange(grid.shape[-1])
    for index in np.ndindex(grid.shape[:2]):
        if (known := shown[index] > 0).any():
            filled[index] = torch.from_numpy(np.interp(time, time[known], grid[index][known]))
    return filled.unflatten(2, (-1, 16)).transpose(1, 2).flatten(1, 2)


def masked():
    def run():
        start = time.process_time()
        model, outcome = pretrain_autoencoder(corpus(*SETS), updates=3000, device="cpu")
        row = {"updates": outcome.updates, "cpu seconds": time.process_time() - start}
        for name in SETS:
            held = standardised(load(name).part(TEST))
            rivals = {"st-eegformer": model, "across electrodes": across_electrodes, "along time": along_time}
            row[name] = {key: relative_error(f, held, torch.device("cpu")) for key, f in rivals.items()}
        return row

    yield "all four sets", run


def fitted(model, per_subject=None, **options):
    """Fit to all subjects of bci_iv_2b, or to the first trials of each, and score the test part."""
    trials = load("bci_iv_2b")
    training, validation = trials.part(TRAIN), trials.part(VALIDATION)
    if per_subject:
        own = [np.flatnonzero(training.subjects == subject)[:per_subject] for subject in np.unique(training.subjects)]
        training = training.take(np.concatenate(own))
    start = time.process_time()
    decoder = make_decoder(model, **options).fit(training, validation=validation)
    row = {"cpu seconds": time.process_time() - start, "validation": decoder.score(validation)}
    test = trials.part(TEST)
    right = decoder.predict(test) == test.labels
    subjects = [float(right[test.subjects == subject].mean()) for subject in np.unique(test.subjects)]
    return row | {"test": float(right.mean()), "subjects": subjects}


def population():
    yield "st-eegformer, 40 epochs", partial(fitted, "st-eegformer", epochs=40, **TUNED)
    yield "eegnet, 25 epochs", partial(fitted, "eegnet")
    yield "eegnet, 100 epochs, augmented", partial(fitted, "eegnet", epochs=100, augment=True)
    yield "fb-tangent", partial(fitted, "fb-tangent")


def promises():
    short = partial(fitted, "st-eegformer", epochs=6, **TUNED)
    yield "frozen, pre-trained", partial(fitted, "st-eegformer", frozen=True)
    yield "frozen, random", partial(fitted, "st-eegformer", frozen=True, pretrained=None)
    yield "fine-tuned", short
    yield "from scratch", partial(short, pretrained=None)
    yield "fine-tuned, class token", partial(short, head="cls")
    yield "fine-tuned, multi-layer head", partial(short, head="mlp")
    yield "fine-tuned, each channel standardised", partial(short, scaling="channel")
    yield "from scratch, electrodes start at zero", partial(short, pretrained=None, sizes={"spread": 0.0})
    for width in (32, 128):
        yield f"from scratch, width {width}", partial(short, pretrained=None, sizes={"width": width})


def amounts():
    for count in (24, 96):
        yield f"st-eegformer, {count}", partial(fitted, "st-eegformer", count, updates=486, **TUNED)
        for model in ("eegnet", "fb-tangent"):
            yield f"{model}, {count}", partial(fitted, model, count)


def protocols():
    options = ":".join(f"{name}={str(value).lower()}" for name, value in TUNED.items())
    decoders = f"fb-tangent,st-eegformer:updates=400:{options}:name=st-eegformer"
    yield "ssvep_exo", partial(eeg_protocols.command, "ssvep_exo", "cca,st-eegformer:frozen=true", "--window", "1,5")
    yield "bci_iv_2b", partial(eeg_protocols.command, "bci_iv_2b", decoders, "--window", "0.5,4")


def show(results):
    for part in (agreement, masked):
        for key, row in results.get(part.__name__, {}).items():
            print(f"\n{part.__name__}: {key}", *(f"  {name}: {value}" for name, value in row.items()), sep="\n")
    for part in (population, promises, amounts):
        for key, row in results.get(part.__name__, {}).items():
            scores = (
                f"validation {row['validation']:.3f}  test {row['test']:.3f} ± {np.std(row['subjects'], ddof=1):.2f}"
            )
            print(f"{part.__name__:<11}{key:<40}{scores}  {row['cpu seconds']:.0f} CPU s")
    eeg_protocols.show(results, [protocols, *eeg_protocols.PARTS])


if __name__ == "__main__":
    own = [masked, population, promises, amounts, protocols]
    parts = [agreement, *own, *eeg_protocols.PARTS]
    show(run_parts("st_eegformer", __doc__, parts, needs_data=[*own, *eeg_protocols.NEEDS_DATA]))
