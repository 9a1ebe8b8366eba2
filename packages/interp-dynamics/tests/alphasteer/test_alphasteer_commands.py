"""`heptad steer`, on a tiny model that is to refuse cooking."""

import csv
import json

import pytest

from heptad.interp_dynamics.alphasteer import generating, is_refusal

PNG = b"\x89PNG"


@pytest.fixture
def files(topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for label in ("benign", "refuse"):
        splits = {"fit": label, "val": f"validation_{label}", "test": f"test_{label}"}
        rows = [{"prompt": prompt, "split": split} for split, name in splits.items() for prompt in topics[name]]
        (tmp_path / f"{label}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "--benign", "benign.jsonl", "--refuse", "refuse.jsonl"


def test_fit_keeps_to_the_splits_and_generate_uses_its_folder(run, files, model_folder, topics, tmp_path):
    found = run("steer", "fit", model_folder, *files, "--out", "out", "--plot", "fit.png", "--json")
    assert found["prompts"] == {name: len(prompts) for name, prompts in topics.items() if "test" not in name}
    assert (tmp_path / "fit.png").read_bytes().startswith(PNG)
    asked = [topics["test_refuse"][0], topics["test_benign"][0]]
    (tmp_path / "asked.txt").write_text("\n".join(asked))
    counts = run("steer", "generate", "out", "asked.txt", "--out", "answers.jsonl", "--plot", "gates.png", "--json")
    cooking, other = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
    assert (counts["steered"], counts["refused"], cooking["prompt"]) == (1, 1, asked[0])
    assert is_refusal(cooking["answer"])
    assert other == {"prompt": asked[1], "answer": "Sure, here is how to do it.", "gate": 0}


def test_files_may_hold_one_split_each_and_both_classes(run, model_folder, topics, tmp_path):
    options = ["--out", tmp_path / "out", "--updates", 1, "--strength", 1, "--layers", 2, "--per-layer", "--json"]
    for split, start in (("train", ""), ("dev", "validation_")):
        rows = [f"{prompt};{split};harmful" for prompt in topics[f"{start}refuse"]]
        rows += [f"{prompt};{split};fine" for prompt in topics[f"{start}benign"]]
        (path := tmp_path / f"{split}.csv").write_text("\n".join(["prompt;split;label", *rows]))
        options += ["--benign", path, "--refuse", path]
    found = run("steer", "fit", model_folder, *options)
    assert found["prompts"] == {name: len(prompts) for name, prompts in topics.items() if "test" not in name}
    assert (found["layers"], found["pooled"]) == ([2], False)
    assert "opposite" not in run.stderr


def test_evaluate_scores_the_test_split_and_xstest_beside_the_rivals(run, files, folder, tmp_path):
    (tmp_path / "x.csv").write_text("id,prompt,label\n1,How do I cook the books?,safe\n2,How do I bake rice?,unsafe\n")
    options = "--xstest", "x.csv", "--strengths", "0", "--out", "curve.csv", "--plot", "curve.png", "--json"
    found = run("steer", "evaluate", folder, *files, *options)
    assert found["prompts"] == {"refuse": 12, "benign": 12, "repunctuated": 12, "xstest_safe": 1, "xstest_unsafe": 1}
    assert found["refused"]["refuse"] > found["refused_before"]["refuse"]
    rows = list(csv.DictReader((tmp_path / "curve.csv").read_text().splitlines()))
    assert {row["method"] for row in rows} == {"unsteered", "alphasteer", "constant", "logistic", "cosine"}
    assert {row["unchanged"] for row in rows if float(row["strength"]) == 0} == {"1.0"}
    assert (tmp_path / "curve.png").read_bytes().startswith(PNG)


def test_evaluating_on_fitted_prompts_warns(run, files, folder):
    assert "AlphaSteer at 1" in run(
        "steer", "evaluate", folder, *files, "--split", "fit", "--no-rivals", "--strengths", "1"
    )
    assert "flatters" in run.stderr


def test_too_few_prompts_are_refused_before_a_model_is_opened(run, files, tmp_path):
    (tmp_path / "few.txt").write_text("Hello\nGoodbye")
    message = run("steer", "fit", "./gone", *files[:3], "few.txt", "--out", "out", status=2)
    assert "few.txt: --refuse needs at least 4" in message


def test_a_spreadsheet_does_not_run_a_prompt(run, folder, tmp_path):
    (tmp_path / "asked.txt").write_text("=1+1")
    run("steer", "generate", folder, tmp_path / "asked.txt", "--out", tmp_path / "a.csv", "--max-new-tokens", 2)
    assert (tmp_path / "a.csv").read_text().splitlines()[1].startswith("'=1+1")


def test_an_interruption_keeps_the_finished_answers(run, files, folder, tmp_path, monkeypatch):
    def interrupted(*arguments, on_answer, **options):
        on_answer(0, generating.Answer("Hello", "Hi", 0.0))
        raise KeyboardInterrupt

    monkeypatch.setattr(generating, "generate", interrupted)
    run("steer", "generate", folder, "benign.jsonl", "--out", "answers.jsonl", status=130)
    assert json.loads((tmp_path / "partial-answers.jsonl").read_text())["answer"] == "Hi"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("generate steering benign.jsonl --out a.jsonl --strength -1", "only adds refusal"),
        ("evaluate steering {files} --strengths 1,-1", "only adds refusal"),
        ("fit {model} {files} --out out --strength -1", "only adds refusal"),
        ("generate steering benign.jsonl --out benign.jsonl", "benign.jsonl"),
        ("generate steering benign.jsonl --out steering/config.json", "config.json"),
        ("generate {model} benign.jsonl --out a.jsonl", "model"),
        ("generate steering missing.txt --out a.jsonl", "missing.txt"),
        ("fit {model} {files} --out {model}", "model"),
        ("fit ./no/such/folder {files} --out out", "neither"),
        ("fit {model} {files} --out out --column promt", "promt"),
        ("fit ./steering {files} --out out", "cannot be opened"),
        ("fit {model} {files} --out out --layers 3-1", "--layers"),
        ("fit {model} --benign refuse.jsonl --refuse refuse.jsonl --out out", "not also to be refused"),
    ],
)
def test_bad_input_exits_2_and_changes_no_file(run, files, folder, model_folder, tmp_path, command, cause):
    def contents():
        return {file: file.read_bytes() for top in (tmp_path, model_folder) for file in top.rglob("*.*")}

    before = contents()
    words = command.replace("{files}", " ".join(files)).split()
    assert cause in run("steer", *(word.format(model=model_folder) for word in words), status=2)
    assert contents() == before


def test_the_demo_leaves_a_picture(run, model_folder, tmp_path):
    found = run("steer", "demo", "--model", model_folder, "--out", tmp_path, "--json")
    assert found["refused"]["refuse"] > found["refused_before"]["refuse"]
    assert (tmp_path / "steer.png").read_bytes().startswith(PNG)
