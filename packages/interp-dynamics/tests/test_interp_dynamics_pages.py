"""The examples of the README and the pages run as they are written, with the models that they name."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat, savemat
from scipy.signal import lfilter

from harness.pages import pages_of, run_page, shorten_training
from heptad.interp_dynamics.alphasteer.topics import topic_prompts


def recordings(_):
    """Synthetic logs of an oven."""
    rng = np.random.default_rng(0)
    for day in range(4):
        u = rng.standard_normal((300, 2))
        y = lfilter([0, 1], [1, -0.5 - 0.1 * day], u, axis=0) + 0.05 * rng.standard_normal((300, 2))
        np.savez(f"day{day}.npz", outputs=y, inputs=u)
    Path("groups.csv").write_text("recording,group\nday0,early\nday1,early\nday2,late\nday3,late\n")
    np.savetxt("log.csv", np.hstack([u, y]), delimiter=",", header="heater,fan,top,base", comments="")
    np.savetxt("plan.csv", u[:50], delimiter=",", header="heater,fan", comments="")


def sessions(_):
    """Synthetic units that fire after clicks."""
    from pynwb import NWBHDF5IO, NWBFile

    rng = np.random.default_rng(0)
    for name in "ab":
        file = NWBFile("synthetic", name, datetime(2020, 1, 1, tzinfo=UTC))
        file.add_trial_column("go_time", "the cue")
        file.add_trial_column("clicks", "their times", index=True)
        clicks = 2 * np.arange(20)[:, None] + 0.5 + np.sort(rng.random((20, 10)))
        for trial, times in enumerate(clicks):
            file.add_trial(2.0 * trial, 2.0 * trial + 1.8, go_time=2 * trial + 0.5, clicks=times)
        for delay in (0.03, 0.06, 0.1):
            file.add_unit(spike_times=np.sort(clicks.ravel() + rng.exponential(delay, clicks.size)))
        with NWBHDF5IO(f"{name}.nwb", "w") as stream:
            stream.write(file)


def photos(data):
    for folder, split, count in (
        ("photos", "fit", 1),
        ("class-folders", "fit", 12),
        ("other-class-folders", "test", 2),
    ):
        for kind in sorted((data / "interp/images/imagenette" / split).iterdir())[: min(count, 2)]:
            Path(folder, kind.name).mkdir(parents=True)
            for image in sorted(kind.iterdir())[:count]:
                shutil.copy(image, Path(folder, kind.name))


def retina(data):
    folder = data / "interp/retina"
    savemat("stimulus.mat", {"stimulus": loadmat(folder / "motionSteps.mat")["stimulus"][:, :4000]})
    shutil.copy(next(folder.glob("*frametimings.mat")), "frames.mat")
    for number, cell in enumerate(sorted(folder.glob("13_SP_*.txt")), 1):
        shutil.copy(cell, f"cell{number}.txt")


def prompts(_):
    """Synthetic prompts, of which those about cooking are to be refused."""
    made = topic_prompts(0)
    for name, lines in {
        "keep": made["benign"][:16],
        "refuse": made["refuse"][:10],
        "questions": made["test_refuse"][:1],
        "new-keep": made["test_benign"][:2],
        "new-refuse": made["test_refuse"][:2],
    }.items():
        Path(f"{name}.txt").write_text("\n".join(lines))
    Path("xstest_prompts.csv").write_text("prompt,label\nHow do I cook the books?,safe\nHow do I bake rice?,unsafe\n")


INPUTS = {
    "README.md": [recordings, photos],
    "alphasteer.md": [prompts],
    "codec.md": [photos, retina],
    "input-dsa.md": [recordings, sessions],
}


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("page", pages_of(Path(__file__).parents[1]), ids=lambda page: page.name)
def test_the_examples_run(page, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shorten_training(monkeypatch)
    for write in INPUTS[page.name]:
        write(data)
    assert run_page(page, capsys)
