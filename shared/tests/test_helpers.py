"""The small parts that trainers and readers share."""

import io
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from heptad.shared import InputError
from heptad.shared.files import natural, natural_cased
from heptad.shared.locations import check_resume, locate, model_files
from heptad.shared.npy import read_header
from heptad.shared.schedules import follow, warm_cosine
from heptad.shared.settings import choose_preset, sort_settings
from heptad.shared.tables import write_table
from heptad.shared.training import Outcome


def test_a_users_model_comes_before_a_shipped_one_and_a_file_stands_for_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shipped = tmp_path / "package/si"
    (tmp_path / "si").mkdir()
    assert locate("Si", shipped) == locate("si", shipped) == shipped
    (tmp_path / "si/config.json").touch()
    assert locate("si", shipped).resolve() == locate("si/config.json").resolve() == tmp_path / "si"
    assert str(locate("~take1.wav")) == "~take1.wav" and locate("~/model").is_absolute()
    assert [file.name for file in model_files("si")] == ["config.json", "model.safetensors"]


def test_resuming_needs_a_checkpoint(tmp_path):
    check_resume(None, False)
    for folder in (None, tmp_path):
        with pytest.raises(InputError, match="no checkpoint"):
            check_resume(folder, True)
    (tmp_path / "checkpoint.safetensors").touch()
    check_resume(tmp_path, True)


def test_settings_go_to_their_dataclasses_as_plain_values():
    shape, way = (dataclass(type("Kind", (), {"__annotations__": {a: int, b: int}})) for a, b in ("ab", "cd"))
    first, second = sort_settings("train", {"a": np.int64(2), "b": None, "d": 0}, shape, way)
    assert (first, second, type(first["a"])) == ({"a": 2}, {"d": 0}, int)
    with pytest.raises(TypeError, match=r"train\(\) .* 'e'"):
        sort_settings("train", {"e": None}, shape, way)
    with pytest.raises(InputError, match="small or paper"):
        choose_preset("big", {"small": 1, "paper": 2})


def test_a_long_history_is_thinned_and_keeps_its_end():
    history = Outcome(1, 1, 1.0, {}, 1, [{"update": n} for n in range(1001)], "updates", True).summary()["history"]
    assert 100 < len(history) <= 200 and history[-1] == {"update": 1000}


def test_the_rate_warms_up_and_the_average_forgets_its_start():
    assert [warm_cosine(fraction, 0.1) for fraction in (0, 0.5, 1)] == pytest.approx([0.05, 0.5, 0])
    mean, model = (torch.nn.ParameterList([torch.tensor(value)]) for value in (0.0, 1.0))
    follow(mean, model, 0, 0.99)
    follow(mean, model, 10**6, 0.99)
    assert mean[0].item() == pytest.approx(0.901)


def test_numbers_in_names_sort_by_value():
    assert sorted(["Run10", "10", "run2", "2", "run²"], key=natural) == ["2", "10", "run2", "Run10", "run²"]
    assert sorted(["run10", "Run10", "run2"], key=natural_cased) == ["Run10", "run2", "run10"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_the_header_of_each_npy_version(version):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, np.ones((2, 3), np.int16).T, version)
    stream.seek(0)
    assert read_header(stream) == ((3, 2), True, np.int16)
    assert len(stream.read()) == 12


def test_a_table_named_tsv_has_tabs(tmp_path):
    write_table(tmp_path / "a.TSV", ["x", "y"], [[1, 2]])
    assert (tmp_path / "a.TSV").read_text() == "x\ty\n1\t2\n"
