"""A trainer's command on two processes, and after a kill, against an unbroken run on one.

This file is also the script that those processes run.
"""

import json
import math
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from unittest.mock import patch

import torch
from torch.nn import functional

from heptad.shared import training
from heptad.shared.cli import main

TORCHRUN = ["-m", "torch.distributed.run", "--nproc_per_node", "2", "--local_addr", "127.0.0.1"]
TORCHRUN += ["--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0"]


def check_trainer(arguments, folder, *, tolerance=0.01):
    """Check `heptad ARGUMENTS --out FOLDER --json`, whose budget must be a fixed number of at least four updates.

    Everything that the loop holds is compared, so buffers and a rule's own state too. Two processes may differ from one
    by `tolerance` times the distance that training moved the part, since rounding differs and Adam magnifies that.
    Dropout is switched off, as each process draws its own.
    """
    arguments = [*map(str, arguments), "--device", "cpu", "--json", "--out"]
    with _watched() as alone:
        assert main([*arguments, str(folder / "alone")]) == 0
    assert alone, "the command did not use the shared loop"

    printed = _launch(TORCHRUN, folder, 0, [*arguments, str(folder / "shared")])
    assert isinstance(json.loads(printed), dict), "rank 0 alone prints"
    assert _files(folder / "shared") == _files(folder / "alone")
    first, second = (torch.load(folder / f"rank{rank}.pt", weights_only=True) for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for one, two in zip(alone, first, strict=True):
        _compare(one["start"], one["end"], two["end"], tolerance)

    _launch([], folder, 2, [*arguments, str(folder / "killed")], status=-signal.SIGKILL)
    with _watched() as resumed:
        assert main([*arguments, str(folder / "killed"), "--resume"]) == 0
    assert resumed[0]["from"] == 2
    torch.testing.assert_close(resumed[-1]["end"], alone[-1]["end"], rtol=0, atol=0)


def _compare(start, one, two, tolerance):
    """Compare each part's weights as a whole, and each of its buffers alone, so that none hides behind a larger one."""
    groups = {}
    for name in one:
        groups.setdefault(name.split("/")[0] if name.endswith("*") else name, []).append(name)
    moved = {group: _distance(one, start, names) for group, names in groups.items()}
    assert any(moved.values()), "training changed nothing"
    for group, names in groups.items():
        apart, rounding = _distance(one, two, names), 1e-5 * _distance(one, dict.fromkeys(names, 0), names)
        assert apart <= tolerance * moved[group] + rounding, f"{group}: {apart:.3g} apart, moved {moved[group]:.3g}"


def _distance(a, b, names):
    return sum(float((a[name] - b[name]).nan_to_num(0).abs().square().sum()) for name in names) ** 0.5


def _files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*")}


def _tensors(run):
    """Return the run's tensors by name. A weight's name ends in *."""
    found = {}
    for label, part in {"model": run.model, **run.extra}.items():
        weights = dict(part.named_parameters(remove_duplicate=False)) if isinstance(part, torch.nn.Module) else {}
        for name, value in deepcopy(part.state_dict()).items():
            if isinstance(value, torch.Tensor):
                wide = value if value.is_complex() else value.double()
                found[f"{label}/{name}{'*' * (name in weights)}"] = wide
    return found


@contextmanager
def _watched(kill_at=0):
    """Give a list with each run's state before its first update and after its last."""
    runs, advance, attend = [], training._Run.advance, functional.scaled_dot_product_attention

    def watch(run, step, *rest):
        def mortal(batch):
            if batch.update == kill_at > 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return step(batch)

        runs.append({"from": run.record.update, "start": _tensors(run)})
        stopped = advance(run, mortal, *rest)
        runs[-1]["end"] = _tensors(run)
        return stopped

    def undropped(q, k, v, attn_mask=None, dropout_p=0.0, *rest, **more):
        return attend(q, k, v, attn_mask, 0.0, *rest, **more)

    kept = dict.fromkeys(("dropout", "dropout1d", "dropout2d"), lambda input, *_, **__: input)
    with (
        patch.object(training._Run, "advance", watch),
        # A run that is to be killed saves after every update.
        patch.object(training, "CHECKPOINT_SECONDS", -math.inf if kill_at else math.inf),
        patch.multiple(functional, scaled_dot_product_attention=undropped, **kept),
    ):
        yield runs


def _launch(launcher, folder, kill_at, arguments, status=0):
    command = [sys.executable, *launcher, __file__, str(folder), str(kill_at), *arguments]
    # The script's own folder must not hide other modules.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed = process.communicate(timeout=900)[0]
        finally:
            # Unlike a kill, this lets torchrun end its workers.
            process.terminate()
    assert process.returncode == status
    return printed


if __name__ == "__main__":
    with _watched(int(sys.argv[2])) as watched:
        code = main(sys.argv[3:])
    torch.save(watched, Path(sys.argv[1], f"rank{os.environ.get('RANK', '0')}.pt"))
    sys.exit(code)
