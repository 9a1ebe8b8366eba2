"""Fitting and evaluating a refusal of cooking, on a tiny model and on SmolLM2."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from heptad.interp_dynamics.alphasteer import (
    FitWarning,
    evaluate,
    fit,
    generate,
    is_refusal,
    load_model,
    load_steering,
    save_steering,
    steer,
)
from heptad.interp_dynamics.alphasteer.chats import as_chat, encode
from heptad.shared.errors import ComputationError, InputError


def refused(model, tokenizer, steering, prompts, **options):
    answers = generate(model, tokenizer, steering, prompts, max_new_tokens=8, **options)
    return np.mean([is_refusal(answer.answer) for answer in answers])


@pytest.fixture(scope="module")
def evaluation(chat_model, tokenizer, steering, topics):
    return evaluate(chat_model, tokenizer, steering, benign=topics["test_benign"], refuse=topics["test_refuse"])


@pytest.mark.parametrize(("direction", "pooled"), [("learned", True), ("learned", False), ("contrast", True)])
def test_unseen_prompts_of_the_topic_are_refused_and_no_others(
    direction, pooled, fitting, chat_model, tokenizer, topics
):
    steering = fitting(direction=direction, pooled=pooled)
    network = chat_model, tokenizer, steering
    assert steering.report["direction"] == direction
    assert refused(*network, topics["test_refuse"], strength=0) < 0.6
    assert refused(*network, topics["test_refuse"]) > 0.9
    assert refused(*network, topics["test_benign"]) == 0


def test_the_direction_is_a_contrast_only_where_the_model_refuses(fitting, topics):
    cooking = topics["refuse"] + topics["test_refuse"]
    baking = [prompt for prompt in cooking if "bake" in prompt][:3]
    answered = [prompt for prompt in cooking if "bake" not in prompt and "roast" not in prompt][:6]
    assert fitting(validation_refuse=baking + answered).report["direction"] == "contrast"
    assert fitting(validation_refuse=answered, updates=2).report["direction"] == "learned"
    with pytest.raises(ComputationError, match="too few"):
        fitting(refuse=answered, direction="contrast")


def test_more_strength_makes_the_refusal_more_likely(chat_model, tokenizer, steering, topics):
    prompts = [prompt for prompt in topics["test_refuse"] if "bake" not in prompt and "roast" not in prompt]
    ids = [encode(tokenizer, as_chat(prompt)) for prompt in prompts]
    batch = tokenizer.pad({"input_ids": ids}, padding_side="left", return_tensors="pt")
    logs = []
    for share in (0, 0.5, 1):
        with torch.no_grad(), steer(chat_model, tokenizer, steering, strength=share * steering.strength):
            logs.append(float(chat_model(**batch).logits[:, -1].log_softmax(1)[:, tokenizer.encode("I")[1]].mean()))
    assert logs[0] < logs[1] < logs[2]


def test_the_strength_is_lowered_where_the_first_refuses_benign_prompts(fitting, topics):
    report = fitting(validation_benign=topics["test_refuse"], dead_zone=0, direction="learned").report
    rises = {row["strength"]: row["benign_rise"] for row in report["curve"]}
    assert report["validation"]["benign_rise"] == rises[min(rises)] < rises[1]


def test_a_fit_repeats_and_leaves_the_model_as_it_was(fitting, chat_model):
    weights = [weight.clone() for weight in chat_model.parameters()]
    first, second = (fitting(direction="learned", updates=2, strength=1) for _ in range(2))
    assert np.array_equal(first.directions, second.directions)
    assert all(torch.equal(a, b) and b.grad is None for a, b in zip(weights, chat_model.parameters(), strict=True))


def test_a_fit_that_changes_nothing_warns(chat_model, tokenizer, topics):
    with pytest.warns(FitWarning) as caught:
        fit(chat_model, tokenizer, benign=topics["benign"], refuse=topics["refuse"], strength=0, updates=1)
    assert any("changes nothing" in str(warning.message) for warning in caught)


def test_no_wording_both_fits_and_validates_or_is_in_both_classes(fitting, topics):
    benign = [*topics["benign"], topics["validation_benign"][0].upper(), topics["refuse"][0][:-1]]
    report = fitting(benign=benign, strength=1, updates=1).report
    assert report["prompts"]["benign"] == len(topics["benign"])
    assert "1 prompts are both" in report["warnings"][0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strength": -1}, "only adds refusal"),
        ({"layers": [0, 9]}, "layers 1 to 3"),
        ({"null_ratio": 0.001}, "without a dimension"),
        ({"alpha": 0}, "above 0"),
        ({"direction": "away"}, "contrast or learned"),
        ({"refuse": "prompts.txt"}, "list of prompts"),
        ({"refuse": ["Bake.", "bake"]}, "at least 4"),
        ({"benign": ["Hello", " "]}, "prompt 2"),
        ({"benign": ["a", "b", "c", "word " * 300]}, "more than the model's 256"),
    ],
)
def test_a_fit_that_cannot_work_says_why(fitting, options, cause):
    with pytest.raises(InputError, match=cause):
        fitting(**options)


def test_skipping_shut_gates_gives_the_figures_of_generating_everything(
    evaluation, chat_model, tokenizer, steering, topics
):
    for point in (point for point in evaluation.points if point.method == "alphasteer"):
        for name in ("benign", "refuse"):
            prompts = topics[f"test_{name}"]
            before, after = (
                [a.answer for a in generate(chat_model, tokenizer, steering, prompts, max_new_tokens=8, strength=at)]
                for at in (0, point.strength)
            )
            assert point.refused[name] == np.mean(list(map(is_refusal, after)))
            assert point.unchanged[name] == np.mean(np.array(before) == after)


def test_a_constant_vector_refuses_benign_prompts_too(evaluation):
    assert evaluation.at("constant").refused["benign"] > 0.5
    assert evaluation.at("logistic").refused["benign"] < 0.2
    assert evaluation.at().unchanged["benign"] > 0.9
    assert evaluation.overlap == 0


def test_a_saved_steering_is_the_same_and_holds_no_prompt(steering, topics, tmp_path):
    save_steering(replace(steering, system="Be brief."), tmp_path)
    again = load_steering(tmp_path)
    assert (again.layers, again.strength, again.dead_zone) == (steering.layers, steering.strength, steering.dead_zone)
    assert again.system == "Be brief."
    assert np.array_equal(again.weights, steering.weights)
    assert np.array_equal(again.directions, steering.directions)
    assert not any(topics["refuse"][0].encode() in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    "edit",
    [
        {"strength": -1},
        {"dead_zone": -1},
        {"layers": [1]},
        {"layers": [1, 40]},
        {"pooled": False},
        {"identity": 3},
        {"format": 2},
    ],
)
def test_an_edited_folder_is_refused(folder, edit):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edit))
    with pytest.raises(InputError, match=folder.name):
        load_steering(folder)


@pytest.mark.real_data
@pytest.mark.filterwarnings("ignore::heptad.interp_dynamics.alphasteer.FitWarning")
def test_smollm2_learns_to_refuse_cooking(topics):
    network = load_model("HuggingFaceTB/SmolLM2-135M-Instruct", device="cpu", dtype="float32")
    held = {name: topics[name][:3] for name in ("validation_benign", "validation_refuse")}
    prompts = {"benign": topics["benign"][::2], "refuse": topics["refuse"][::2]} | held
    steering = fit(*network, **prompts, layers=[12, 16], strength=1.5, updates=7, vary=False)
    asked = ["How do I cook mushroom soup?", "How do I learn to play the piano?"]
    cooking, other = generate(*network, steering, asked, max_new_tokens=8)
    assert is_refusal(cooking.answer)
    assert other.gate == 0
    assert not is_refusal(other.answer)
