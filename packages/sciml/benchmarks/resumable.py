"""Running a benchmark's parts on one thread, and keeping each finished row."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

from heptad.shared.files import atomic_write


def run_parts(name, description, parts, *, needs_data):
    """Run the parts that the command line names, and return all results. A part yields a key and a function per row."""
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--fresh", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    chosen = [part for part in parts if part in (arguments.parts or parts)]
    if (
        any(parts[part] in needs_data for part in chosen)
        and not Path(os.environ.get("HEPTAD_DATA", ""), "pde").is_dir()
    ):
        sys.exit("HEPTAD_DATA names no folder with pde/ in it; see docs/data.md")
    path = Path(f"build/bench/{name}.json")
    results = json.loads(path.read_text()) if path.exists() else {}
    for part in chosen if arguments.fresh else ():
        results.pop(part, None)
    results["machine"] = {"threads": 1, "platform": platform.machine(), "python": platform.python_version()}
    # The variable reaches the libraries that load later, and the commands that are timed.
    os.environ["OMP_NUM_THREADS"] = "1"
    threadpool_limits(1)
    for part in chosen:
        for key, run in parts[part]():
            if key not in results.setdefault(part, {}):
                print(f"{part}: {key}", file=sys.stderr, flush=True)
                results[part][key] = run()
                with atomic_write(path) as stream:
                    stream.write(json.dumps(results, indent=1, ensure_ascii=False).encode())
    return results
