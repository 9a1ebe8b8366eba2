"""Running a benchmark's parts on one thread."""

from threadpoolctl import threadpool_limits

from heptad.shared.benchmarks import run_rows


def run_parts(name, description, parts, *, needs_data):
    threadpool_limits(1)
    return run_rows(name, description, parts, needs_data=needs_data, folder="pde")
