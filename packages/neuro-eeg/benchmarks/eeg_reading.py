"""The reader's memory on a synthetic EDF file and on one ten times as long, and its speed on a 100 MB CSV file."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CHANNELS, SFREQ = 32, 256


def write_edf(path, minutes):
    """Write ten minutes of noise, and repeat its records."""
    import edfio

    noise = 20 * np.random.default_rng(0).standard_normal((CHANNELS, 600 * SFREQ))
    signals = [edfio.EdfSignal(row, SFREQ, label=f"E{i}", physical_dimension="uV") for i, row in enumerate(noise)]
    content, size = edfio.Edf(signals).to_bytes(), 256 * (CHANNELS + 1)
    with path.open("wb") as file:
        file.write(content[:236] + f"{60 * minutes:<8}".encode() + content[244:size])
        for _ in range(minutes // 10):
            file.write(content[size:])


def write_csv(path, minutes):
    noise = (20 * np.random.default_rng(0).standard_normal((1000, 5))).round(3)
    cells = [",".join(map(str, row)) + f",{int(i == 500)}\n" for i, row in enumerate(noise.tolist())]
    with path.open("w") as file:
        file.write("timestamps,TP9,AF7,AF8,TP10,Right AUX,Marker\n")
        file.writelines(f"{1.7e9 + i / SFREQ:.3f},{cells[i % 1000]}" for i in range(60 * minutes * SFREQ))


def measure(path, reader):
    """Cut a file into filtered windows of 4 s, and return the CPU seconds beyond imports and the peak memory."""
    import mne.io
    import pandas as pd
    import scipy.signal  # noqa: F401

    from heptad.neuro_eeg.preparation import Preparation
    from heptad.neuro_eeg.recordings import iter_trials

    start = time.process_time()
    if reader == "heptad":
        windows = sum(map(len, iter_trials(path, Preparation(length=4, band=(1, 40)))))
    else:
        if path.endswith(".csv"):
            signals = pd.read_csv(path).to_numpy()[:, 1:5].T * 1e-6
            raw = mne.io.RawArray(signals, mne.create_info(4, SFREQ, "eeg"), verbose="error")
        else:
            raw = mne.io.read_raw(path, preload=True, verbose="error")
        raw.filter(1, 40, method="iir", verbose="error")
        windows = len(mne.make_fixed_length_epochs(raw, 4, preload=True, verbose="error"))
    seconds, status = time.process_time() - start, Path("/proc/self/status")
    # On Linux, getrusage would report the parent's peak where that is higher.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    peak = int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else peak
    return {"windows": windows, "cpu_seconds": round(seconds, 1), "peak_mb": round(peak / 1024)}


def main():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, write, minutes in [
            ("a.edf", write_edf, 20),
            ("a.edf", write_edf, 200),
            ("a.csv", write_csv, 65),
            ("a.csv", write_csv, 650),
        ]:
            write(path := Path(folder, name), minutes)
            for reader in ("heptad", "mne"):
                result = subprocess.run([sys.executable, __file__, path, reader], capture_output=True, check=True)
                size = round(path.stat().st_size / 1e6)
                rows.append(
                    {"file": name, "minutes": minutes, "mb": size, "reader": reader} | json.loads(result.stdout)
                )
                print(*(f"{key} {value}" for key, value in rows[-1].items()), sep="  ", flush=True)
    (out := Path("build/bench/eeg_reading.json")).parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:]))) if len(sys.argv) == 3 else main()
