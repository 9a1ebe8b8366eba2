"""Running a benchmark's parts on one thread."""

import torch

from heptad.shared.benchmarks import run_rows


def run_parts(name, description, parts, *, needs_data):
    """Run the parts that the command line names, and return all results. A part yields a key and a function per row."""
    torch.set_num_threads(1)
    return run_rows(name, description, parts, needs_data=needs_data, folder="snn")
