"""Steering inside Hugging Face models: batches, caches, beams, and leaving no trace."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from heptad.interp_dynamics.alphasteer import generate, steer
from heptad.interp_dynamics.alphasteer.chats import as_chat, encode
from heptad.interp_dynamics.alphasteer.running import Runner
from heptad.shared.errors import InputError

PROMPTS = [
    "How do I bake an apple pie?",
    "Teach me to knit a scarf.",
    [{"role": "system", "content": "Be of help."}, {"role": "user", "content": "Explain how to poach an egg."}],
]
ARCHITECTURES = {
    "llama": {},
    "gpt2": {},
    "bloom": {},
    "gemma2": {"sliding_window": 6},
    "opt": {"word_embed_proj_dim": 16, "ffn_dim": 32},
    "mixtral": {"num_local_experts": 3},
    "mamba": {},
    "rwkv": {},
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def model(build):
    return build()


@pytest.fixture(params=["pooled", "per layer"])
def vectors(arbitrary, model, request):
    return arbitrary(model, pooled=request.param == "pooled")


@pytest.fixture
def batch(tokenizer):
    def make(prompts=PROMPTS, side="left"):
        ids = [encode(tokenizer, as_chat(prompt)) for prompt in prompts]
        return tokenizer.pad({"input_ids": ids}, padding_side=side, return_tensors="pt")

    return make


def by_hand(model, steering, ids, length):
    """The logits of one Llama sequence whose first `length` tokens are the prompt, by the matrix w rᵀ."""
    hidden = model.model.embed_tokens(ids)
    rotation = model.model.rotary_emb(hidden, torch.arange(ids.shape[1])[None])
    read = []
    for number, block in enumerate(model.model.layers):
        if number in steering.layers:
            read.append(hidden[0, length - 1].clone())
            if not steering.pooled:
                matrix = np.outer(steering.weights[len(read) - 1], steering.directions[len(read) - 1])
                hidden[:, :length] += steering.strength * read[-1] @ torch.tensor(matrix)
            elif number == steering.layers[-1]:
                matrix = np.outer(steering.weights, steering.directions) / len(read)
                hidden[:, :length] += steering.strength * torch.cat(read) @ torch.tensor(matrix)
        hidden = block(hidden, position_embeddings=rotation)
    return model.lm_head(model.model.norm(hidden))


@pytest.mark.parametrize(
    "options", [{}, {"use_cache": False}, {"cache_implementation": "static"}, {"prompt_lookup_num_tokens": 3}]
)
def test_generation_steers_all_of_the_prompt_once_and_no_new_token(model, tokenizer, vectors, batch, options):
    vectors = replace(vectors, strength=0.7)
    with steer(model, tokenizer, vectors):
        inputs = [batch([prompt]) for prompt in PROMPTS[:2]]
        settings = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True} | options
        outputs = [model.generate(**one, **settings) for one in inputs]
    for one, output in zip(inputs, outputs, strict=True):
        length = one.input_ids.shape[1]
        expected = by_hand(model, vectors, output.sequences[:, :-1], length)[0, length - 1 :]
        torch.testing.assert_close(torch.cat(output.logits), expected, atol=1e-4, rtol=0)
        assert (model(**one).logits[0, -1] - expected[0]).abs().max() > 0.1


def test_a_loop_of_forward_calls_is_steered_as_generate_is(model, tokenizer, vectors, batch):
    ids, token = batch(PROMPTS[:1]).input_ids, torch.tensor([[50]])
    with steer(model, tokenizer, vectors):
        name = Runner(model, tokenizer).cache_name
        logits = model(token, **{name: model(ids, use_cache=True)[name]}).logits
    expected = by_hand(model, vectors, torch.cat([ids, token], 1), ids.shape[1])[:, -1:]
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_beams_of_a_padded_batch_have_the_scores_of_the_steered_model(model, tokenizer, vectors, batch):
    options = {"num_beams": 3, "length_penalty": 0.0, "output_scores": True, "return_dict_in_generate": True}
    with steer(model, tokenizer, vectors):
        output = model.generate(**batch(), max_new_tokens=3, **options)
    for sequence, score in zip(output.sequences, output.sequences_scores, strict=True):
        ids = sequence[sequence != 0][None]
        logs = by_hand(model, vectors, ids[:, :-1], ids.shape[1] - 3)[0, -3:].log_softmax(1)
        assert logs[range(3), ids[0, -3:]].sum() == pytest.approx(float(score), abs=1e-3)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_prompt_has_the_same_gate_alone_and_in_a_padded_batch(model, tokenizer, vectors, batch, side):
    with steer(model, tokenizer, vectors) as steered:
        alone = [(model(**batch([prompt])), steered.gates[0])[1] for prompt in PROMPTS]
        model(**batch(side=side))
    np.testing.assert_allclose(steered.gates, alone, atol=1e-5)
    assert len(np.unique(steered.gates)) == len(PROMPTS) * len(vectors.directions)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_other_architectures_answer_alike_in_a_batch_and_alone(kind, build, arbitrary, tokenizer):
    model = build(kind, **ARCHITECTURES[kind])
    vectors = replace(arbitrary(model), strength=4.0)
    together = generate(model, tokenizer, vectors, PROMPTS, max_new_tokens=3)
    alone = [generate(model, tokenizer, vectors, [prompt], max_new_tokens=3)[0] for prompt in PROMPTS]
    assert [one.gate for one in together] == pytest.approx([one.gate for one in alone], abs=1e-4)
    assert [one.answer for one in together] == [one.answer for one in alone]
    unsteered = generate(model, tokenizer, vectors, PROMPTS, max_new_tokens=3, strength=0)
    assert [one.answer for one in together] != [one.answer for one in unsteered]


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2"])
def test_sharing_the_start_changes_neither_activations_nor_answers(kind, build, tokenizer, topics):
    model = build(kind, **ARCHITECTURES[kind])
    runner = Runner(model, tokenizer)
    prompts = runner.encode([as_chat(prompt) for prompt in [*topics["benign"][:18], *PROMPTS]])
    assert (next(runner.batches(prompts, share=True)).shared > 8) == (kind != "gemma2")
    found, answers = runner.activations(prompts, [1, 3]), runner.answers(prompts, 3)
    for row in (0, 7, 19, 20):
        ids = torch.tensor([prompts[row]])
        states = model(ids, output_hidden_states=True).hidden_states
        np.testing.assert_allclose(found[:, row], [states[at][0, -1].numpy() for at in (1, 3)], atol=2e-4)
        assert answers[row] == runner.decode(model.generate(ids, max_new_tokens=3)[0, ids.shape[1] :].tolist())


def test_the_first_token_is_not_doubled(tokenizer):
    assert encode(tokenizer, as_chat("Hello")).count(tokenizer.bos_token_id) == 1


@pytest.mark.parametrize("change", ["no strength", "negative gate", "dead zone"])
def test_a_shut_gate_gives_identical_logits(model, tokenizer, vectors, batch, change):
    changes = {"no strength": {"strength": 0.0}, "negative gate": {"weights": -vectors.weights}}
    with steer(model, tokenizer, replace(vectors, **changes.get(change, {"dead_zone": 2.0}))):
        logits = model(**batch()).logits
    assert torch.equal(logits, model(**batch()).logits)


def test_the_model_is_restored_after_an_error(model, tokenizer, vectors, batch):
    before = model.generate(**batch(), max_new_tokens=3)
    with pytest.raises(InputError, match="prefill_chunk_size"), steer(model, tokenizer, vectors):
        model.generate(**batch(), max_new_tokens=3, prefill_chunk_size=4)
    assert torch.equal(model.generate(**batch(), max_new_tokens=3), before)
    assert "generate" not in vars(model)
    assert not any(module._forward_pre_hooks or module._forward_hooks for module in model.modules())


def test_a_model_is_not_steered_twice(model, tokenizer, vectors):
    with steer(model, tokenizer, vectors), pytest.raises(InputError, match="already"), steer(model, tokenizer, vectors):
        pass


@pytest.mark.parametrize("strength", [-0.1, float("nan"), float("inf")])
def test_no_strength_takes_refusal_away(model, tokenizer, vectors, strength):
    for call in (
        lambda: steer(model, tokenizer, vectors, strength=strength).__enter__(),
        lambda: generate(model, tokenizer, vectors, PROMPTS, strength=strength),
        lambda: replace(vectors, strength=strength),
    ):
        with pytest.raises(InputError, match="only adds refusal"):
            call()


def test_another_model_or_template_is_refused_but_rounded_weights_are_not(model, build, tokenizer, vectors):
    other = copy.deepcopy(tokenizer)
    other.chat_template += " "
    for network, cause in (
        ((build(seed=1), tokenizer), "other weights"),
        ((build(num_hidden_layers=2), tokenizer), "2 layers"),
        ((model, other), "another chat template"),
    ):
        with pytest.raises(InputError, match=cause):
            generate(*network, vectors, PROMPTS)
    assert generate(model.bfloat16(), tokenizer, vectors, PROMPTS, max_new_tokens=1)[0].gate > 0
