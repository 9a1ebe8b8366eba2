"""Two processes under torchrun against one. This file is also the script that they run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from heptad.shared import training


def fit(*, batch_size=7, online=False, interrupt=None, **options):
    rank = int(os.environ.get("RANK", "0"))
    torch.manual_seed(0)
    x = torch.randn(21, 3, dtype=torch.float64)
    # Rank 1 starts from other weights and other extra state, which the loop must replace.
    torch.manual_seed(rank)
    model = nn.ModuleDict({name: nn.Linear(3, 1) for name in ("common", "rare", "unused")}).double()
    model.register_buffer("running", torch.zeros(3, dtype=torch.float64))
    model.register_buffer("fixed", torch.tensor([0.1, 0.7, -torch.inf]))
    feedback = nn.Module()
    feedback.register_buffer("matrix", torch.randn(3, dtype=torch.float64))
    kept, draws = [], []

    def step(batch):
        assert len(batch.indices) and (batch.whole[batch.share] == batch.indices).all()
        if rank == 1 and batch.update == interrupt:
            signal.raise_signal(signal.SIGTERM)
        draws.append(torch.rand(()).item())
        noise = torch.randn(len(batch.whole), 3, generator=torch.Generator().manual_seed(batch.seed))
        inputs = x[batch.indices] + 0.1 * noise[batch.share]
        model.running.lerp_(inputs.mean(0), 0.1)
        change = inputs.square().mean(0)
        batch.mean([change])
        feedback.matrix.lerp_(change, 0.2)
        for _ in range(2 if online else 1):
            output = model["common"](inputs)[:, 0]
            if 0 in batch.indices:
                output = output + model["rare"](inputs)[:, 0] * torch.from_numpy(batch.indices == 0)
            loss = (output - inputs @ feedback.matrix).square().mean()
            loss.backward()
            if online:
                batch.apply()
        return loss

    validations = iter(range(10**9))
    outcome = training.train(
        model,
        step,
        optimizer=torch.optim.AdamW(model.parameters(), lr=0.05),
        samples=21,
        batch_size=batch_size,
        # Only rank 0's verdict may count.
        validate=lambda: {"score": -next(validations) if rank else feedback.matrix[0].item()},
        extra={"feedback": feedback},
        clip=1.0,
        device="cpu",
        keep=lambda: kept.append(1),
        **options,
    )
    state = {**model.state_dict(), **feedback.state_dict()}
    agreed = {"state": state, "losses": [row["loss"] for row in outcome.history], "best": outcome.best_update}
    return {
        "agreed": agreed,
        "kept": len(kept),
        "draws": draws,
        "end": (outcome.stopped, outcome.updates, outcome.main),
    }


def normalised(batch_size):
    torch.manual_seed(0)
    x = 3 + torch.randn(21, 2, 5, dtype=torch.float64)
    layers = nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), nn.Tanh(), nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2, momentum=None)
    model = nn.Sequential(*layers).double()

    def step(batch):
        with batch.pooled(model):
            loss = (model(x[batch.indices]) - x[batch.indices, :, :3].sin()).square().mean()
        loss.backward()
        return loss

    optimizer, scores = torch.optim.SGD(model.parameters(), lr=0.1), iter(range(99))
    options = {"samples": 21, "batch_size": batch_size, "updates": 8, "device": "cpu"}
    training.train(model, step, optimizer=optimizer, validate=lambda: {"score": next(scores)}, **options)
    return dict(model.state_dict())


CASES = {"uneven": {"updates": 11}, "online": {"epochs": 2, "online": True}, "lone": {"epochs": 1, "batch_size": 1}}


def work(folder):
    rank = int(os.environ["RANK"])
    results = {name: fit(**options) for name, options in CASES.items()}
    results["broken"] = fit(updates=11, interrupt=4, checkpoint=folder / "run")
    results["resumed"] = fit(updates=11, checkpoint=folder / "run", resume=True)
    results["normalised"] = {size: normalised(size) for size in (1, 7)}
    if rank == 1:
        training.time = SimpleNamespace(perf_counter=lambda: 1000 * time.perf_counter())
    results["timed"] = fit(minutes=0.005)
    torch.save(results, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    launch = ["-m", "torch.distributed.run", "--nproc_per_node", "2", "--local_addr", "127.0.0.1"]
    meeting = ["--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0"]
    command = [sys.executable, *launch, *meeting, __file__, str(folder)]
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}) as process:
        try:
            assert process.wait(300) == 0
        finally:
            # Unlike a kill, this lets torchrun end its workers.
            process.terminate()
    return [torch.load(folder / f"{rank}.pt", weights_only=True) for rank in (0, 1)]


@pytest.mark.parametrize("case", CASES)
def test_two_processes_match_one_on_the_same_global_batch(ranks, case):
    alone = fit(**CASES[case])["agreed"]
    torch.testing.assert_close(ranks[0][case]["agreed"], alone, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("case", [*CASES, "broken", "resumed", "timed"])
def test_the_processes_stay_equal_and_stop_together_and_rank_0_alone_keeps(ranks, case):
    first, second = (results[case] for results in ranks)
    torch.testing.assert_close(first["agreed"], second["agreed"], rtol=0, atol=0)
    assert first["end"][:2] == second["end"][:2]
    assert (first["end"][2], second["end"][2]) == (True, False)
    assert first["kept"] > 0 == second["kept"]
    assert first["draws"] != second["draws"]


@pytest.mark.parametrize("batch_size", [1, 7])
def test_pooled_batch_norm_matches_one_process_with_uneven_or_empty_shares(ranks, batch_size):
    for results in ranks:
        torch.testing.assert_close(results["normalised"][batch_size], normalised(batch_size), rtol=1e-9, atol=1e-11)


def test_a_signal_to_one_process_stops_both_and_the_run_resumes_exactly(ranks):
    assert ranks[0]["broken"]["end"][:2] == ("interrupt", 5)
    for results in ranks:
        torch.testing.assert_close(results["resumed"]["agreed"], results["uneven"]["agreed"], rtol=0, atol=0)
        assert results["broken"]["draws"] + results["resumed"]["draws"] == results["uneven"]["draws"]


if __name__ == "__main__":
    work(Path(sys.argv[1]))
