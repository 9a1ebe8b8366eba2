"""The six protocols on real EEG, classical decoders beside pyRiemann's and MNE's, and false findings on null scores.

classical      heptad eeg benchmark for csp, tangent and fb-tangent on bci_iv_2b, timed
other_sets     ssvep_exo, muse_p300, eegmat and eegmmidb
peers          the same recipes from pyRiemann and MNE as foreign estimators: scores and CPU seconds
null_scores    how often the tests find a difference in synthetic scores that hold none
six_protocols  EEGNet and the classical decoders on bci_iv_2b, in one process; kept in build/bench/bci_iv_2b
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from real_sets import load, path, run_parts

from heptad.neuro_eeg.comparison import analysis, benchmark
from heptad.neuro_eeg.signals import band_pass

KEPT = Path("build/bench/bci_iv_2b")
# Measured with pyRiemann 0.12 and MNE 1.13.2 on the same splits, by protocol.
REFERENCE = {
    "bci_iv_2b": {
        "csp": {1: 0.709, 2: 0.725, 3: 0.635, 4: 0.697},
        "tangent": {1: 0.705, 2: 0.723, 3: 0.632, 4: 0.696},
        "fb-tangent": {1: 0.750, 2: 0.758, 3: 0.644, 4: 0.723},
        "eegnet": {1: 0.766},
    },
    "ssvep_exo": {name: {1: 0.648, 2: 0.659, 3: 0.423, 4: 0.557} for name in ("fb-tangent", "fb-tangent:skip=1")},
    "muse_p300": {"xdawn": {1: 0.575, 2: 0.614, 3: 0.503, 4: 0.533}},
    "eegmat": {"band-power": {4: 0.758}, "csp:bands=4-30": {4: 0.688}, "tangent:bands=4-30": {4: 0.638}},
}


def command(name, decoders, *flags, out=None):
    """Run the installed command from an empty folder, and return its findings with its wall and CPU seconds."""
    with tempfile.TemporaryDirectory() as scratch:
        if out:
            shutil.rmtree(out, ignore_errors=True)
        heptad = Path(sys.executable).with_name("heptad")
        arguments = [heptad, "eeg", "benchmark", path(f"{name}.npz"), "--decoders", decoders, *flags]
        arguments += ["--jobs", "1", "--device", "cpu", "--out", out or scratch, "--json"]
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        printed = subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout
        wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return findings(json.loads(printed)) | {"wall_seconds": wall, "cpu_seconds": cpu}


def findings(record):
    kept = {key: record[key] for key in ("metric", "summaries", "ranks", "seconds", "fits", "verdict", "warnings")}
    return kept | {"name": record["data"]["name"]}


def classical():
    yield "bci_iv_2b", partial(command, "bci_iv_2b", "csp,tangent,fb-tangent", "--window", "0.5,4")


def other_sets():
    yield "ssvep_exo", partial(command, "ssvep_exo", "fb-tangent,cca", "--window", "1,5")
    yield "ssvep_exo, filtered from the cue", partial(command, "ssvep_exo", "fb-tangent:skip=1")
    yield "muse_p300", partial(command, "muse_p300", "xdawn,tangent", "--window", "0,0.8")
    yield "eegmat", partial(command, "eegmat", ",".join(REFERENCE["eegmat"]), "--length", "4", "--protocols", "4")
    yield "eegmmidb", runs_left_out


def runs_left_out():
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

    from heptad.neuro_eeg.classical import ClassicalDecoder
    from heptad.neuro_eeg.preparation import Preparation
    from heptad.neuro_eeg.recordings import read_trials

    trials = read_trials(path("eegmmidb"), Preparation(events=("T1", "T2"), window=(1, 2), band=(7, 30)))
    right = {}
    for model, options in (("csp", {"filters": 4}), ("tangent", {})):
        decoder = ClassicalDecoder(model, sfreq=trials.sfreq, **options)
        guesses = cross_val_predict(decoder, trials.signals, trials.labels, groups=trials.files, cv=LeaveOneGroupOut())
        right[model] = int((guesses == trials.labels).sum())
    return {"right": right, "trials": len(trials)}


def peers():
    yield "bci_iv_2b", beside_peers


def filter_bank(signals):
    return np.concatenate([band_pass(signals, 128, *band) for band in ((8, 13), (13, 20), (20, 30))], 1)


def beside_peers():
    import mne
    from pyriemann.estimation import Covariances
    from pyriemann.tangentspace import TangentSpace
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    mne.set_log_level("error")
    tangent = Covariances("oas"), TangentSpace(), LogisticRegression(max_iter=2000)
    decoders = {
        "csp": "csp",
        "MNE csp": make_pipeline(mne.decoding.CSP(3, log=True), LinearDiscriminantAnalysis()),
        "tangent": "tangent",
        "pyRiemann tangent": make_pipeline(*tangent),
        "fb-tangent": "fb-tangent",
        "pyRiemann fb-tangent": make_pipeline(FunctionTransformer(filter_bank), *tangent),
    }
    return findings(benchmark(load("bci_iv_2b"), decoders, protocols=[1, 2, 3, 4]).to_json())


def null_scores():
    for subjects, decoders in ((6, 2), (9, 3), (12, 4)):
        yield f"{subjects} subjects, {decoders} decoders", partial(false_findings, subjects, decoders)


def false_findings(subjects, decoders, studies=1000):
    """Return the share of synthetic studies with a finding, among decoders that are equally good on average.

    Subjects differ by 0.1, each decoder suits each subject by 0.03 more or less, and a score is of 240 trials.
    """
    generator, names, found = np.random.default_rng(0), range(subjects), []
    # No finding depends on the intervals, which would take most of the time.
    resamples, analysis.statistics.RESAMPLES = analysis.statistics.RESAMPLES, 10
    for _ in range(studies):
        skill = 0.7 + 0.1 * generator.standard_normal(subjects) + 0.03 * generator.standard_normal((decoders, subjects))
        tables, rows_only = {}, {}
        for name, own in enumerate(skill):
            for protocol in (1, 2, 4):
                scores = generator.binomial(240, own.clip(0, 1)) / 240
                tables[name, protocol] = {(i, i): scores[i] for i in names}
            scores = generator.binomial(240, (0.5 + 0.3 * (own[:, None] - 0.5) + 0.5 * (own - 0.5)).clip(0, 1)) / 240
            tables[name, 3] = {(i, j): scores[i, j] for i in names for j in names if i != j}
            rows_only[name, 2] = {(i, i): np.delete(scores[i], i).mean() for i in names}
        tests, naive = (analysis.between_decoders(given, "accuracy", 0) for given in (tables, rows_only))
        each, whole = (analysis.correct(tests, "holm", family, 0.05) for family in ("protocol", "all"))
        found.append(
            {
                "self": any(test.significant and test.protocol == 2 for test in each),
                "transfer": any(test.significant and test.protocol == 3 for test in each),
                "transfer, rows alone": any(t.significant for t in analysis.correct(naive, "holm", "protocol", 0.05)),
                "any of four protocols": any(test.significant for test in each),
                "any, with --family all": any(test.significant for test in whole),
            }
        )
    analysis.statistics.RESAMPLES = resamples
    return {key: float(np.mean([study[key] for study in found])) for key in found[0]} | {"studies": studies}


def six_protocols():
    yield "bci_iv_2b", partial(command, "bci_iv_2b", "csp,tangent,fb-tangent,eegnet", "--window", "0.5,4", out=KEPT)


PARTS = [classical, other_sets, peers, null_scores, six_protocols]
NEEDS_DATA = [part for part in PARTS if part is not null_scores]


def show(results, parts=PARTS):
    """Print the tables of the parts that have run. A reference figure follows ours in brackets."""
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            print(f"\n{part.__name__}: {key}")
            if "summaries" not in row:
                print(f"  {row}")
                continue
            for name, seconds in row["seconds"].items():
                known, cells = REFERENCE[row["name"]].get(name, {}), []
                for summary in (summary for summary in row["summaries"] if summary["decoder"] == name):
                    reference = f" ({known[summary['protocol']]:.3f})" if summary["protocol"] in known else ""
                    cells.append(
                        f"{summary['protocol']}: {summary['mean']:.3f} ± {summary['deviation']:.2f}{reference}"
                    )
                print(f"  {name:<21} {row['metric']}  {'  '.join(cells)}  {seconds:.1f} CPU s")
            if "cpu_seconds" in row:
                print(
                    f"  {row['fits']} fits in {row['cpu_seconds']:.1f} CPU s, {row['wall_seconds']:.1f} s by the clock"
                )
            print(*(f"  {line}" for line in (*row["verdict"], *row["warnings"])), sep="\n")


if __name__ == "__main__":
    show(run_parts("eeg_protocols", __doc__, PARTS, needs_data=NEEDS_DATA))
