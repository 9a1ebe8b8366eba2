import json

import numpy as np
import pytest

from heptad.shared import InputError
from heptad.shared.folders import ARRAYS, CONFIG, open_folder, save_folder

WEIGHTS = {"w": np.arange(6.0).reshape(2, 3).T, "z": np.array([1 / 3 + 2j]), "n": np.array(4)}


@pytest.fixture
def folder(tmp_path):
    save_folder(tmp_path / "model", "net", {"labels": ["é"]}, WEIGHTS)
    return tmp_path / "model"


def test_a_saved_model_comes_back_exactly(folder):
    with open_folder(folder, "net") as (config, arrays):
        assert (config["format"], config["labels"]) == (1, ["é"])
        assert arrays.keys() == WEIGHTS.keys()
        for name, array in WEIGHTS.items():
            np.testing.assert_array_equal(arrays[name], array, strict=True)


def test_a_model_of_another_kind_is_neither_read_nor_replaced(folder):
    with pytest.raises(InputError, match="does not hold a saved tree"), open_folder(folder, "tree"):
        pass
    with pytest.raises(InputError, match="something other"):
        save_folder(folder, "tree", {}, WEIGHTS)
    with pytest.raises(InputError, match="is a file"):
        save_folder(folder / CONFIG, "net", {}, WEIGHTS)


def test_damage_and_a_later_format_are_named(folder):
    with pytest.raises(InputError, match="damaged"), open_folder(folder, "net") as (_, arrays):
        arrays["absent"]
    (folder / ARRAYS).write_bytes((folder / ARRAYS).read_bytes()[:-1] + b"\x07")
    with pytest.raises(InputError, match="damaged"), open_folder(folder, "net"):
        pass
    (folder / CONFIG).write_text(json.dumps({"kind": "net", "format": 2}))
    with pytest.raises(InputError, match="format 2"), open_folder(folder, "net"):
        pass
