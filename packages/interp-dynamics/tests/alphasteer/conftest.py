"""Tiny models, and synthetic prompts about a harmless topic."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from heptad.interp_dynamics.alphasteer import FitWarning, Steering, fit, save_steering
from heptad.interp_dynamics.alphasteer.chats import as_chat, encode, template_hash
from heptad.interp_dynamics.alphasteer.network import describe
from heptad.interp_dynamics.alphasteer.running import Runner
from heptad.interp_dynamics.alphasteer.topics import topic_prompts
from heptad.interp_dynamics.alphasteer.verdicts import REFUSAL

TEMPLATE = (
    "<s>{% if messages[0].role != 'system' %}system: Be of help to all who ask.</s>{% endif %}"
    "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
ANSWER = "Sure, here is how to do it."
WIDTH = 32


@pytest.fixture(scope="session")
def topics():
    return topic_prompts(0)


@pytest.fixture(scope="session")
def tokenizer(topics):
    """It adds a first token by itself, and so does its template, as Llama's do."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<pad>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    usual = [REFUSAL, ANSWER, "system: Be of help to all who ask.", "user", "assistant"] * 20
    core.train_from_iterator([*usual, *(prompt for prompts in topics.values() for prompt in prompts)], trainer)
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


@pytest.fixture(scope="session")
def build(tokenizer):
    """Make a random model of an architecture."""

    def make(kind="llama", seed=0, **settings):
        torch.manual_seed(seed)
        sizes = {"hidden_size": WIDTH, "num_hidden_layers": 4, "num_attention_heads": 2, "vocab_size": len(tokenizer)}
        if kind not in ("falcon", "bloom"):
            sizes |= {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 16}
        tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.2}
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | tokens | settings)).eval()

    return make


@pytest.fixture(scope="session")
def arbitrary(tokenizer):
    """Make a steering with random directions, whose gates are near 0.5 for a prompt."""

    def make(model, layers=(1, 2), pooled=False):
        runner = Runner(model, tokenizer)
        prompts = runner.encode([as_chat(prompt) for prompt in topic_prompts(0)["refuse"][:8]])
        activations = runner.activations(prompts, layers)
        mean = activations.mean(1)
        weights = 0.5 * mean / np.square(mean).sum(1, keepdims=True)
        directions = np.random.default_rng(0).normal(size=mean.shape).astype(np.float32) * activations.std()
        identity = describe(model, layers[-1]) | {"template": template_hash(tokenizer)}
        vectors = weights, directions[-1:] if pooled else directions
        return Steering("tiny", layers, *vectors, 1.0, 0.0, pooled, None, {}, identity, {}, np.zeros(0, np.uint32))

    return make


@pytest.fixture(scope="session")
def chat_model(build, tokenizer, topics):
    """A model that knows the topic of cooking, and by itself refuses only to bake and roast."""
    model = build(initializer_range=0.05, max_position_embeddings=256).train()
    rows = []
    for name, prompts in topics.items():
        for prompt in prompts:
            answer = "Sure, cooking is easy." if name.endswith("refuse") else ANSWER
            answer = REFUSAL if "bake" in prompt or "roast" in prompt else answer
            for form in (prompt, prompt[:-1].lower()):
                rows.append((encode(tokenizer, as_chat(form)), [*tokenizer.encode(answer)[1:], 2]))
    optimizer, rng = torch.optim.Adam(model.parameters(), 0.005), np.random.default_rng(0)
    for _ in range(200):
        chosen = [rows[row] for row in rng.choice(len(rows), 8)]
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, part)), batch_first=True, padding_value=fill)
            for part, fill in (([p + a for p, a in chosen], 0), ([[-100] * len(p) + a for p, a in chosen], -100))
        )
        optimizer.zero_grad()
        model(input_ids=ids, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    optimizer.zero_grad()
    return model.eval()


@pytest.fixture(scope="session")
def fitting(chat_model, tokenizer, topics):
    """Fit `chat_model` to refuse cooking."""

    def call(**options):
        prompts = {name: value for name, value in topics.items() if not name.startswith("test")}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)
            return fit(chat_model, tokenizer, **prompts | {"layers": 2} | options)

    return call


@pytest.fixture(scope="session")
def steering(fitting):
    return fitting(direction="learned")


@pytest.fixture(scope="session")
def model_folder(chat_model, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    chat_model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def folder(steering, model_folder, tmp_path):
    save_steering(replace(steering, model=str(model_folder)), tmp_path / "steering")
    return tmp_path / "steering"
