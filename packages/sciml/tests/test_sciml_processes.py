"""Each trainer on two processes, and after a kill, against an unbroken run on one. The data are synthetic."""

from pathlib import Path

import numpy as np
import pytest

from harness.trainers import check_trainer
from heptad.sciml.count_bridges.synthetic import summed, tissue
from heptad.sciml.flowcast.synthetic import storms
from heptad.sciml.matrices.writing import write_h5ad

pytestmark = pytest.mark.slow
# Batches are odd, so that the processes' shares differ in size.
FLOWCAST = "--past 2 --future 2 --crop 32 --batch-size 3 --no-bfloat16 --updates 6"


@pytest.fixture
def flowcast_train(tmp_path):
    rain = storms(12, 32, 0).drop_attrs(deep=False).assign_attrs(units="mm/h")
    rain.to_netcdf(file := tmp_path / "rain.nc", engine="h5netcdf")
    return ["flowcast", "train", file, *FLOWCAST.split()]


def test_flowcast_with_a_critic_killed_in_the_first_stage(flowcast_train, tmp_path):
    check_trainer([*flowcast_train, "--adversarial", "--optimizer", "adamw", "--no-guide"], tmp_path)


def test_flowcast_with_soap_killed_in_the_second_stage(flowcast_train, tmp_path):
    lender = Path(__file__).parent / "saved/flowcast-small"
    check_trainer([*flowcast_train, "--autoencoder", lender], tmp_path)


def test_count_bridges_on_cells(tmp_path):
    write_h5ad(tissue(100, 0), file := tmp_path / "cells.h5ad")
    # The tenth update teaches the projection.
    check_trainer(["counts", "train", file, "--label", "cell_type", "--batch-size", 7, "--updates", 12], tmp_path)


def test_count_bridges_on_sums(tmp_path):
    cells = tissue(160, 0)
    write_h5ad(summed(cells, "spot"), file := tmp_path / "spots.h5ad")
    cells.obs[["spot"]].assign(area=np.resize([50, 200], cells.n_obs)).to_csv(units := tmp_path / "nuclei.csv")
    options = ["--from-sums", "--units", units, "--size", "area", "--batch-size", 15, "--updates", 6]
    check_trainer(["counts", "train", file, *options], tmp_path)
