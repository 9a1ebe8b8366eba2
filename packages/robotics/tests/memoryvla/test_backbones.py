"""The pretrained paths, with tiny random models in Hugging Face's own folders."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from heptad.robotics.memoryvla import load_policy
from heptad.robotics.memoryvla.design import PRESETS, Robot
from heptad.robotics.memoryvla.model import Model
from heptad.robotics.memoryvla.pretrained import Part
from heptad.shared.errors import InputError

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    words = Tokenizer(models.WordLevel({word: k for k, word in enumerate(["?", "Go", "where", "it"])}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    vision = {**SIZES, "patch_size": 8, "image_size": 32}
    for name, config in {
        "dino": transformers.Dinov2WithRegistersConfig(**vision),
        "siglip": transformers.SiglipConfig(vision_config=vision, text_config={**SIZES, "vocab_size": 4}),
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1]),
        "bert": transformers.BertConfig(**SIZES, vocab_size=4),
        "llama": transformers.LlamaConfig(**SIZES, vocab_size=4),
    }.items():
        torch.manual_seed(1)
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / name)
        (folder / name / "preprocessor_config.json").write_text(
            json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
        )
    return folder


@pytest.mark.parametrize(
    "names",
    [
        {"vision": ["dino", "siglip"], "text": "bert"},
        {"vision": ["resnet"], "language_model": "llama"},
        {"vision": ["dino", "siglip"], "language_model": "llama", "tune_vision": True},
    ],
    ids=["frozen", "language model", "all tuned"],
)
def test_a_policy_trains_what_it_should_and_opens_without_its_sources(tiny, flashes, hub, tmp_path, names):
    source = shutil.copytree(hub, tmp_path / "hub")
    options = {
        k: [str(source / n) for n in v] if k == "vision" else v is True or str(source / v) for k, v in names.items()
    }
    policy = tiny(flashes[:4], out=tmp_path / "policy", grid=2, **options)
    shutil.rmtree(source)
    opened, image = load_policy(tmp_path / "policy"), flashes[0].images["image"][0]
    np.testing.assert_array_equal(opened.act(image), policy.act(image))
    model, original = opened._model, transformers.AutoModel.from_pretrained(hub / names["vision"][-1])
    encoder = (model.network.vision or model.frozen["vision"]).models[-1]
    pairs = zip(encoder.parameters(), getattr(original, "vision_model", original).parameters(), strict=True)
    assert all(torch.equal(*pair) for pair in pairs) == ("tune_vision" not in names)


def test_frozen_features_are_the_patches_of_the_normalised_image(tiny, flashes, hub):
    model = tiny(flashes[:2], vision=str(hub / "dino"), grid=2)._model
    image = np.random.default_rng(0).integers(0, 256, (1, 1, 16, 16, 3), np.uint8)
    pixels = (torch.tensor(image[0]).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    wanted = transformers.AutoModel.from_pretrained(hub / "dino")(pixels).last_hidden_state[:, 5:].detach()
    np.testing.assert_allclose(model.views(image)[0], wanted, atol=2e-3)


@pytest.mark.parametrize("role", ["language_model", "text", None])
@torch.no_grad()
def test_the_cognitive_token_reads_the_instruction_and_not_its_padding(tiny, flashes, hub, role):
    model = tiny(flashes[:2], **({role: str(hub / ("bert" if role == "text" else "llama"))} if role else {}))._model

    def tokens(*instructions):
        text, images = model.text(instructions), torch.zeros(len(instructions), 1, 16, 16, 3, dtype=torch.uint8)
        return model.network.encode(images, None, model.network.reader.prepare(*text), text.known)[1]

    short, long, turned, empty = tokens("Go it", "Go where it", "it Go", "")
    torch.testing.assert_close(short, tokens("Go it")[0])
    assert not any(torch.allclose(short, other, atol=1e-6) for other in (long, turned, empty))


def test_a_model_of_the_wrong_kind_gets_a_message(tiny, hub):
    for options, message in [
        ({"vision": str(hub / "bert")}, "not an image encoder"),
        ({"text": str(hub / "dino")}, "not a text encoder"),
        ({"language_model": str(hub / "bert")}, "not a causal"),
        ({"vision": str(hub / "gone")}, "is no folder"),
        ({"vision": str(hub)}, "cannot be loaded"),
    ]:
        with pytest.raises(InputError, match=message):
            tiny(**options)


def test_the_published_size_has_the_published_shapes():
    large = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "patch_size": 14}
    shaped = large | {"hidden_size": 1152, "num_hidden_layers": 27, "intermediate_size": 4304}
    parts = {
        "vision 0": Part({"model_type": "dinov2_with_registers", "image_size": 518, **large}),
        "vision 1": Part({"model_type": "siglip_vision_model", "image_size": 224, **shaped}),
        "language-model": Part({"model_type": "llama"}),
    }
    with torch.device("meta"), torch.no_grad():
        network = Model(PRESETS["paper"], Robot(("image",), 224, 7), parts).network
        known = torch.ones(1, 9, dtype=torch.bool)
        words = network.reader.prepare(torch.zeros(1, 9, dtype=torch.long), known)
        p, c = network.encode(torch.zeros(1, 1, 224, 224, 3, dtype=torch.uint8), None, words, known)
        banks = None, None
        for time in range(17):
            (fused_p, first), (fused_c, second) = (
                network.perceptual.step(p, time, banks[0]),
                network.cognitive.step(c, time, banks[1]),
            )
            banks = first, second
        assert network.expert.sample(fused_p, fused_c, torch.zeros(1, 1, 16, 7), 1, 1.5).shape == (1, 1, 16, 7)
    assert [bank.entries.shape for bank in banks] == [(1, 16, 256, 256), (1, 16, 1, 4096)]
    assert 8.0e9 < sum(weight.numel() for weight in network.parameters()) < 8.6e9
