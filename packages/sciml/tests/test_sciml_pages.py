"""The examples of the README and the pages run as they are written."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from harness.pages import pages_of, run_page, shorten_training
from heptad.sciml.count_bridges.synthetic import summed, tissue
from heptad.sciml.flowcast.synthetic import storms
from heptad.sciml.matrices import read_counts
from heptad.sciml.matrices.writing import write_h5ad

pytestmark = pytest.mark.slow


def count_bridges(data):
    write_h5ad(tissue(300, 0), "reference.h5ad")
    summed(tissue(600, 1), "cell_type").to_df().T.to_csv("bulks.csv")
    spots = read_counts(shutil.copytree(data / "counts/formats/spaceranger", "spaceranger/outs")).obs_names[:20]
    pd.DataFrame({"barcode": spots.repeat(3), "area": np.resize([40, 60, 90], 60)}).to_csv("nuclei.csv")


def count_files(data):
    cells = tissue(100, 0)
    cells.to_df().T.to_csv("counts.csv.gz")
    cells.obs["cell_type"].rename("cell_line").to_csv("cells.csv")
    cells.layers["counts"], cells.X = cells.X, cells.X.log1p()
    write_h5ad(cells, "cells.h5ad")
    shutil.copytree(data / "counts/formats/spaceranger", "visium/outs")


def flowcast(_):
    for seed, folder in enumerate(("archive", "archive", "latest", "other-days")):
        Path(folder).mkdir(exist_ok=True)
        rain = storms(18, 96, seed).drop_attrs(deep=False).assign_attrs(units="mm/h")
        rain.to_netcdf(f"{folder}/{seed}.nc", engine="h5netcdf")


def radar(data):
    shutil.copytree(data / "radar/formats/mch_gif", "radar")
    shutil.copyfile(data / "radar/formats/dwd_netcdf/radolan_yw_20180520.nc", "radolan.nc")


INPUTS = {"count-bridges": count_bridges, "count-files": count_files, "flowcast": flowcast, "radar": radar}
REAL = ("count-bridges", "count-files", "radar")
PAGES = [
    pytest.param(page, id=page.stem, marks=[pytest.mark.real_data] * (page.stem in REAL))
    for page in pages_of(Path(__file__).parents[1])
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run_as_written(page, request, tmp_path, monkeypatch, capsys):
    data = request.getfixturevalue("data").resolve() if page.stem in REAL else None
    monkeypatch.chdir(tmp_path)
    shorten_training(monkeypatch, 1.0)
    if page.stem in INPUTS:
        INPUTS[page.stem](data)
    assert run_page(page, capsys)
