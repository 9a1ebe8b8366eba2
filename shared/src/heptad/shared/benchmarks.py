"""Running a benchmark's parts, and keeping each finished row."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from heptad.shared.files import atomic_write

Part = Callable[[], Iterable[tuple[str, Callable[[], Any]]]]


def run_rows(
    name: str, description: str, parts: Iterable[Part], *, needs_data: Collection[Part], folder: str, threads: int = 1
) -> dict[str, Any]:
    """Run the parts that the command line names, and return all results. A part yields a key and a function per row.

    The caller keeps the libraries that it has loaded to one thread. `folder` is the one it needs under HEPTAD_DATA.
    `threads` is recorded, for solvers that start their own.
    """
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(named))
    parser.add_argument("--fresh", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(named):
        parser.error(f"there is no part {unknown.pop()!r}")
    chosen = [part for part in named if part in (arguments.parts or named)]
    data = Path(os.environ.get("HEPTAD_DATA", ""), folder)
    if any(named[part] in needs_data for part in chosen) and not data.is_dir():
        sys.exit(f"HEPTAD_DATA names no folder with {folder}/ in it; see docs/data.md")
    path = Path(f"build/bench/{name}.json")
    results: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
    for part in chosen if arguments.fresh else ():
        results.pop(part, None)
    results["machine"] = {"threads": threads, "platform": platform.machine(), "python": platform.python_version()}
    # The variable reaches the libraries that load later, and the commands that are timed.
    os.environ["OMP_NUM_THREADS"] = "1"
    for part in chosen:
        for key, run in named[part]():
            if key not in results.setdefault(part, {}):
                print(f"{part}: {key}", file=sys.stderr, flush=True)
                results[part][key] = run()
                with atomic_write(path) as stream:
                    stream.write(json.dumps(results, indent=1, ensure_ascii=False).encode())
    return results
