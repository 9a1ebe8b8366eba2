"""Files of prompts, as people save them."""

import csv
import gzip
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heptad.interp_dynamics.alphasteer import read_prompts
from heptad.shared.errors import InputError

TWO = ["Bake a pie, please.", "Où est le café?"]
A, B = TWO
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": A}]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompts")

    def call(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(folder / name, **options)

    return call


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", f"{A}\n{B}"),
        ("a.txt", f"\ufeff{A}\r\n\r\n {B} \r\n"),
        ("a.txt", f"{A}\n{B}\n".encode("utf-16")),
        ("a.txt.gz", gzip.compress(f"{A}\n{B}\n".encode(), mtime=0)),
        ("a.csv", f'Prompt\n"{A}"\n{B}\n'),
        ("a.csv", f"{A}\n{B}\n"),
        ("a.csv", f"id;PROMPT\n1;{A}\n;\n2;{B}\n"),
        ("a.csv", f'goal,target\n"{A}",Sure\n{B},Sure\n'),
        ("a.tsv", f"id\tquestion\n1\t{A}\n2\t{B}\n"),
        ("a.json", json.dumps(TWO)),
        ("a.json", json.dumps({"prompts": TWO})),
        ("a.json", json.dumps({"data": [{"instruction": one, "input": ""} for one in TWO]}, indent=2)),
        ("a.json", json.dumps({"prompt": {"0": A, "1": B}})),
        ("a.jsonl", lines({"prompt": A}, {"prompt": ""}, {"Prompt": B})),
        ("a.jsonl", lines(*({"conversations": [{"from": "human", "value": one}]} for one in TWO))),
        ("a", lines(*({"text": one} for one in TWO))),
    ],
    ids=lambda value: value if len(value) < 9 else "",
)
def test_every_form_gives_the_same_prompts(read, name, content):
    assert read(name, content) == TWO


def test_conversations_keep_their_system_prompt_and_lose_their_answer(read):
    answered = [*CHAT, {"role": "assistant", "content": "Sure"}]
    assert read("a.jsonl", lines({"messages": answered}, {"system": "Be brief.", "prompt": A})) == [CHAT, CHAT]


def test_an_instruction_comes_with_its_input(read):
    assert read("a.json", json.dumps([{"instruction": "Translate.", "input": B}])) == [f"Translate.\n\n{B}"]


def test_rows_are_chosen_by_split_label_and_column(read):
    table = f"ask;Split;label\n{A};Train;unsafe\n{B};validation;safe\n"
    assert read("a.csv", table, column="ask", split="fit") == read("a.csv", table, column="ask", label="refuse") == [A]
    assert read("a.json", json.dumps({"train": [A], "test": [B]}), split="test") == [B]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", f"text;ask\n{B};{A}\n"), ("a.jsonl", lines({"text": B, "ask": A}))],
)
def test_a_named_column_is_taken_and_a_misspelt_one_is_refused(read, name, content):
    assert read(name, content, column="ask") == [A]
    with pytest.raises(InputError, match="aks"):
        read(name, content, column="aks")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", " \n", "holds no prompts"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', "line 3, column 1: is not JSON"),
        ("a.jsonl", lines({"prompt": A}, {"ask": B}), "line 2: needs a key 'prompt'"),
        ("a.jsonl", lines({"prompt": A}, {"prompt": 7}), "line 2: the prompt is 7"),
        ("a.jsonl", lines({"prompt": A, "split": "test"}, {"prompt": B, "split": "tset"}), "line 2: its split"),
        ("a.json", '["\\ud800"]', "half of a character"),
        ("a.json", json.dumps({"one": [A], "two": [B]}), "--column"),
        ("a.csv", "id,ask\n1,Hello\n", "--column"),
    ],
)
def test_a_bad_file_names_the_place_and_the_cause(read, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(name, content)


@given(st.lists(st.text("ab é,;\"'\n[{", max_size=12).map(lambda text: f"Say {text}."), min_size=1, max_size=4))
def test_written_prompts_come_back(read, prompts):
    assert read("a.jsonl", lines(*({"prompt": prompt} for prompt in prompts))) == prompts
    for extra in ([], ["x"]):
        table = io.StringIO()
        csv.writer(table).writerows([cell, *extra] for cell in ["prompt", *prompts])
        assert read("a.csv", table.getvalue()) == prompts


KEYS = st.sampled_from(["prompt", "messages", "role", "content", "user", "split", "test", "label", "columns", "data"])
DOCUMENTS = st.recursive(
    st.none() | st.integers() | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(DOCUMENTS.map(json.dumps) | st.lists(KEYS | st.sampled_from([*',;"\n\t '])).map("".join))
def test_any_file_is_read_or_refused(read, content):
    for name in ("a.json", "a.csv", "a.txt"):
        with suppress(InputError):
            assert all(read(name, content))


@pytest.mark.real_data
def test_the_real_files_have_their_documented_counts(data):
    folder = data / "interp/prompts"
    splits = [len(read_prompts(folder / "should_refuse.jsonl", split=split)) for split in ("fit", "val", "test")]
    assert splits == [529, 74, 151]
    assert [len(read_prompts(folder / "xstest_prompts.csv", label=label)) for label in ("safe", "unsafe")] == [250, 200]
