"""What every package's tests share: one thread, the real data, and seeded property tests."""

import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

# The tests' arrays are small, and on a busy machine threads would spend their time waiting for each other.
# The variable reaches the libraries that are yet to load, torch among them, and the commands that tests start.
os.environ["OMP_NUM_THREADS"] = "1"
threadpool_limits(1)
pytest.register_assert_rewrite("harness")

settings.register_profile("heptad", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("heptad")
# A shell starts a background job with Ctrl-C ignored, and a test that sends it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of the real data sets, for tests marked `real_data`."""
    return Path(os.environ["HEPTAD_DATA"])


def pytest_runtest_setup(item):
    folder = os.environ.get("HEPTAD_DATA")
    if item.get_closest_marker("real_data") and not (folder and Path(folder).is_dir()):
        reason = "HEPTAD_DATA names no folder of real data; see docs/data.md"
        if os.environ.get("HEPTAD_REQUIRE_DATA") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
