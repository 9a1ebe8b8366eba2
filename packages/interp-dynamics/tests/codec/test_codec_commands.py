"""The commands, as a user runs them."""

import csv
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

from heptad.interp_dynamics import codec
from heptad.shared.errors import InputError

QUICK = ("--steps", 3, "--updates", 60, "--count", 60, "--batch-size", 64)


@pytest.fixture(scope="module")
def explained(colours, tmp_path_factory):
    out = tmp_path_factory.mktemp("explained")
    codec.explain(colours / "model", colours / "fit", out, steps=7, updates=150, count=60, batch_size=64)
    return out


def test_the_public_names_stay_and_load_nothing_heavy():
    assert set(codec.__all__) == {
        *("Classifier", "Contributions", "Control", "Effect", "Explanation", "Modes", "ReceptiveFields", "Retina"),
        *("ablate", "contribution_map", "contributions", "control", "depth_statistics", "explain", "fit_modes"),
        *("fit_retina", "load_classifier", "load_explanation", "masked_image", "plot_control", "plot_depth"),
        *("plot_receptive_fields", "receptive_fields", "surprisal", "switched_off", "top_channels"),
    }
    assert all(getattr(codec, name) for name in codec.__all__)
    code = "import sys, heptad.interp_dynamics.codec.cli; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_folder_holds_what_the_library_computes(colours, explained):
    saved, classifier = codec.load_explanation(explained), codec.load_classifier(colours / "model")
    direct = codec.contributions(classifier.model, [classifier.read(file) for file in saved.files[:2]], steps=7)
    assert saved.contributions.layers == ["layer1.0", "layer2.0", "layer3.0", "layer4.0"]
    assert_allclose(saved.contributions.net["layer2.0"][:2], direct.net["layer2.0"], atol=1e-4)
    assert saved.outputs == {"red": 0, "green": 1, "blue": 2}
    assert saved.modes.score(saved.values) > 0.5 and all(r > 0.4 for _, r in saved.class_modes().values())


def test_explain_writes_a_report_that_stands_alone_and_escapes_names(run, colours, tmp_path):
    shutil.copytree(colours / "fit", images := tmp_path / "images")
    (images / "red").rename(images / "<b onclick=x>$\\red$")
    (images / "blue/2.png").rename(images / "blue/<i>&\udcff.png")
    (images / "green").rename(images / "=1+1")
    out, plot = tmp_path / "out", tmp_path / "depth.png"
    options = ("--sign", "both", "--target", "Blue", "--plot", plot, "--json")
    record = run("codec", "explain", colours / "model", images, "--out", out, *QUICK, *options)
    assert set(record) == {"images", "completeness_error", "layers", "modes", "report"}
    assert set(record["modes"]) == {"layer", "living", "fitted", "r2", "classes"}
    assert record["completeness_error"] == codec.load_explanation(out).contributions.completeness_error
    assert "name no output" in run.stderr and plot.exists()
    page = (out / "report.html").read_text()
    assert "&lt;b onclick=x&gt;" in page and "<b onclick" not in page and "<i>" not in page
    assert set(re.findall(r'(?:src|href)="(.{10})', page)) == {"data:image"}
    assert "'=1+1" in (out / "images.csv").read_text()


def test_ctrl_c_keeps_finished_images_and_the_next_run_goes_on(colours, explained, tmp_path):
    def interrupt(fraction, remark):
        if remark.startswith("image 4 "):
            raise KeyboardInterrupt

    options, remarks = {"steps": 7, "updates": 5, "threshold": 0.5, "batch_size": 16}, []
    with pytest.raises(KeyboardInterrupt):
        codec.explain(colours / "model", colours / "fit", tmp_path, on_progress=interrupt, **options)
    assert len(codec.load_explanation(tmp_path).files) == 4
    options["on_progress"] = lambda _, remark: remarks.append(remark)
    resumed = codec.explain(colours / "model", colours / "fit", tmp_path, **options).contributions
    assert "image 26 of 26" in remarks
    assert_allclose(resumed.net["layer3.0"], codec.load_explanation(explained).values, atol=1e-4)


def test_measured_images_are_dropped_only_when_asked_and_the_rest_are_reused(run, colours, explained, tmp_path):
    shutil.copytree(explained, out := tmp_path / "out")
    arguments = ("codec", "explain", colours / "model", colours / "fit/red/0.png", "--out", out, "--steps", 7)
    assert "29 measured images that are not among these" in run(*arguments, status=2)
    assert len(codec.load_explanation(out).files) == 30
    assert run(*arguments, "--overwrite", "--json")["images"] == 1 and "already measured" in run.stderr


def test_ablate_hits_the_class_and_preserve_spares_it(run, colours, explained, tmp_path):
    arguments = ("codec", "ablate", explained, colours / "test", "--percent", 40)
    record = run(*arguments, "--percent", 100, "--out", tmp_path / "a.csv", "--plot", tmp_path / "a.png", "--json")
    rows = {(row["chosen_by"], row["percent"]): row for row in record["effects"]}
    assert {name for name, _ in rows} == {"mode", "class mean", "activation mode", "random"}
    assert rows["mode", 40]["class"] < rows["mode", 40]["others"] and rows["mode", 40]["class_intact"] == 1
    assert rows["random", 100]["class"] == pytest.approx(1 / 3)
    table = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert len(table) == 24 and (table[0]["class"], table[0]["others_images"]) == ("red", "8")
    text = run("codec", "ablate", explained, colours / "fit/red", "--percent", 40, "--preserve", "--class", "red")
    assert re.search(r"40% by class mean +class 1\.00", text) and "also chose the modes" in run.stderr


def test_one_image_and_a_transformers_folder(run, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    model = ViTForImageClassification(ViTConfig(image_size=16, patch_size=8, num_labels=3, **sizes))
    for folder, part in (("vit", model), ("headless", model.vit)):
        part.save_pretrained(tmp_path / folder)
        ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path / folder)
    Image.fromarray(np.random.default_rng(0).integers(255, size=(31, 50), dtype=np.uint8)).save(tmp_path / "a.jpg")
    record = run("codec", "explain", tmp_path / "vit", tmp_path / "a.jpg", "--out", tmp_path / "out", "--json")
    assert [row["channels"] for row in record["layers"].values()] == [12, 12]
    assert record["completeness_error"] < 0.01 and record["modes"] is None
    assert "has no modes" in run("codec", "ablate", tmp_path / "out", tmp_path / "a.jpg", status=2)
    with pytest.raises(InputError, match="not a trained image classifier"):
        codec.load_classifier(tmp_path / "headless")


def test_bad_input_is_named_and_nothing_is_lost(run, colours, explained, tmp_path):
    (tmp_path / "broken.png").write_bytes((colours / "fit/red/0.png").read_bytes()[:100])
    model, images, out = colours / "model", colours / "fit", ("--out", tmp_path / "out")
    before = (explained / "config.json").read_bytes()
    for arguments, message in [
        ((model, images, tmp_path / "broken.png", *out), "broken.png: is damaged"),
        ((model, tmp_path / "nowhere", *out), "does not exist"),
        ((model, model, *out), "holds no images"),
        (("no_such_net", images, *out), "no_such_net: is neither"),
        ((images, images, *out), "has no config.json"),
        ((model, images, *out, "--layer", "layer9"), "no layer 'layer9'"),
        ((model, images, *out, "--target", "pink"), "'pink' is not known"),
        ((model, images / "red", *out, "--target", "label"), "needs class folders"),
        ((model, images, *out, "--plot", images / "red/0.png"), "is also an input"),
        ((model, images, "--out", model), "something other than"),
        ((model, images, "--out", explained), "differs in its steps"),
    ]:
        assert message in run("codec", "explain", *arguments, status=2)
    assert not (tmp_path / "out").exists() and (explained / "config.json").read_bytes() == before
    assert "at most 100" in run("codec", "ablate", explained, images, "--percent", 101, status=2)
    with pytest.raises(InputError, match="has moved, pass --model"):
        codec.ablate(replace(codec.load_explanation(explained), model=str(tmp_path / "gone")), images)
    other = codec.load_classifier(model)
    other.model.fc.bias += 1
    with pytest.raises(InputError, match="other weights"):
        codec.ablate(explained, images, model=other)


def test_the_demo_leaves_its_picture(run, tmp_path):
    record = run("codec", "demo", "--out", tmp_path, "--images", 40, "--updates", 40, "--json")
    assert record["completeness_error"] < 0.05 and record["modes"]["living"] > 0
    with Image.open(tmp_path / "codec.png") as picture:
        assert picture.width > 1000


@pytest.mark.real_data
def test_resnet18_is_complete_within_64_passes(run, data, tmp_path):
    image = data / "interp/images/one_per_class/n01440764_tench.JPEG"
    record = run("codec", "explain", "timm/resnet18.a1_in1k", image, "--out", tmp_path, "--target", "tench", "--json")
    first, *_, last = record["layers"].values()
    assert len(record["layers"]) == 8 and record["completeness_error"] < 0.05
    assert first["sign_correlation"] > 0.8 > 0.3 > last["sign_correlation"]
    assert codec.load_explanation(tmp_path).outputs == {"tench (0)": 0}
