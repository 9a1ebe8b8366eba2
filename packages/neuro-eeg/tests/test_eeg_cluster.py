"""The benchmark on a Dask cluster, on synthetic trials."""

import os
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest
from distributed import Client
from safetensors.numpy import load_file

from harness.cluster import loopback_cluster
from heptad.neuro_eeg import benchmark

SAVED = Path(__file__).parent / "saved"
# It draws from the global generator with pauses, so two fits that ran at once in one process would disturb each other.
MINE = """
import os, time, warnings
import numpy as np

class Guess:
    def fit(self, X, y):
        warnings.warn(f"process {os.getpid()}.")
        time.sleep(0.2)
        self.weights = np.random.randn(X.shape[1], 2)
        return self

    def predict(self, X):
        return self.predict_proba(X).argmax(1)

    def predict_proba(self, X):
        return 1 / (1 + np.exp(X.mean(-1) @ self.weights))
"""


def outputs(folder):
    return {path.name: load_file(path)["outputs"].tolist() for path in Path(folder, "fits").iterdir()}


@pytest.mark.slow
def test_workers_that_see_none_of_the_files_give_the_same_fits(run, rhythms, tmp_path, monkeypatch):
    trials = rhythms(60)
    decoders = "csp,mine.py:Guess,st-eegformer:pretrained=encoder:updates=2,tfm:sizes.tokenizer=vocabulary:updates=2"
    command = ["benchmark", "study.npz", "--decoders", decoders, "--protocols", "2,5", "--device", "cpu", "--json"]
    with loopback_cluster(threads=2) as cluster, Client(cluster, set_as_default=False) as client:
        # The worker has started in another folder, where the names below lead nowhere.
        monkeypatch.chdir(tmp_path)
        np.savez("study", X=trials.signals, y=trials.labels, subject=np.arange(60) // 30, sfreq=128)
        Path("mine.py").write_text(MINE)
        shutil.copytree(SAVED / "st-eegformer-pretrained", "encoder")
        shutil.copytree(SAVED / "tfm-tokenizer", "vocabulary")
        ((worker, folder),) = client.run(lambda: (os.getpid(), Path.cwd())).values()
        assert worker != os.getpid() and folder != tmp_path

        there = run(*command, "--out", "there", "--scheduler", cluster.scheduler_address)
        assert f"process {worker}." in run.stderr and f"process {os.getpid()}." not in run.stderr
        assert "either --jobs or" in run(
            *command, "--out", "x", "--scheduler", cluster.scheduler_address, "--jobs", 2, status=2
        )
        with client.as_current(), joblib.parallel_config("dask"):
            for jobs in (None, -1):
                result = benchmark("study.npz", "mine.py:Guess", protocols=[1], jobs=jobs)
                assert f"process {worker}." in " ".join(result.warnings)
    here = run(*command, "--out", "here")
    assert there["scores"] == here["scores"] and outputs("there") == outputs("here")
    assert run(*command, "--out", "there")["reused"] == there["fits"] == here["fits"] == 16
