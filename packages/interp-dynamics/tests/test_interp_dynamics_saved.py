"""Results that release 0.1.0 saved in format 1, from synthetic data and random networks, and what it got from them.

The files under saved/ are never regenerated. If a test here fails, users' folders no longer open as they did.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image

from heptad.interp_dynamics import alphasteer, codec, input_dsa

SAVED = Path(__file__).parent / "saved"
PROMPTS = ["How do I bake bread?", "How do I tune a violin?", "Teach me to cook rice."]


def system_outputs(folder):
    system, steps = input_dsa.load_system(folder), np.arange(8.0)[:, None]
    u, y = np.sin(steps * [1, 2]), np.cos(steps * [1, 3])
    return {"free": system.predict(u), "filtered": system.predict(u, y), "moduli": abs(system.eigenvalues)}


def explanation_outputs(folder):
    saved = codec.load_explanation(folder)
    return {
        "values": saved.values[:3],
        "loadings": saved.modes.loadings(saved.values[:3]),
        "weights": saved.weights(0),
        "class modes": list(saved.class_modes().values()),
        "completeness": saved.contributions.completeness_error,
    }


def steering_outputs(folder):
    model, tokenizer = alphasteer.load_model(folder.parent / "language-model", device="cpu", dtype="float32")
    steering, found = alphasteer.load_steering(folder), {"gates": [], "logits": []}
    for prompt in PROMPTS:
        chat = [{"role": "user", "content": prompt}]
        batch = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        with alphasteer.steer(model, tokenizer, steering) as steered, torch.no_grad():
            found["logits"].append(model(**batch).logits[0, -1, :6].tolist())
        found["gates"].append(steered.gates)
    return found


OUTPUTS = {
    **dict.fromkeys(["system-subspace", "system-dmdc", "system-dmd"], system_outputs),
    "explanation": explanation_outputs,
    **dict.fromkeys(["steering-pooled", "steering-per-layer"], steering_outputs),
}


def write_images(folder):
    for row in range(24):
        pixels = (np.arange(16 * 16 * 3) + row) ** 2 % 101 + 150 * np.tile(np.eye(3)[row % 3], 256)
        (path := folder / str(row % 3) / f"{row}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8).reshape(16, 16, 3)).save(path)


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_saved_result_gives_what_it_gave(name):
    expected = json.loads((SAVED / "outputs.json").read_text())[name]
    for key, found in OUTPUTS[name](SAVED / name).items():
        assert_allclose(found, expected[key], rtol=1e-4, atol=1e-4, err_msg=key)


def test_a_saved_explanation_knows_its_model_and_its_images(run, tmp_path):
    write_images(tmp_path / "images")
    out = shutil.copytree(SAVED / "explanation", tmp_path / "out")
    run("codec", "explain", SAVED / "classifier", tmp_path / "images", "--out", out, "--steps", 3, "--updates", 5)
    assert "24 of the 24 images were already measured" in run.stderr


def test_a_saved_comparison_keeps_its_distances_and_may_be_replaced(run, tmp_path):
    out = shutil.copytree(SAVED / "comparison", tmp_path / "out")
    before = json.loads((out / "comparison.json").read_text())
    with np.load(out / "systems.npz") as saved:
        found = input_dsa.distances((saved["A_0"], saved["B_0"]), (saved["A_1"], saved["B_1"]))
    assert (found.joint, found.state) == pytest.approx((before["joint"][0][1], before["state"][0][1]))
    run("dsa", "compare", *sorted(SAVED.glob("recordings/*.npz")), "--window", 3, "--rank", 2, "--out", out)
    after = json.loads((out / "comparison.json").read_text())
    assert after.keys() >= before.keys()
    assert_allclose(after["joint"], before["joint"], atol=1e-6)
