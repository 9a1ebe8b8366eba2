"""Run demos, and show each one's command, picture and table on one page."""

import argparse
import shlex
import subprocess
import sys
from html import escape
from pathlib import Path

from heptad.shared.cli import GROUPS
from heptad.shared.files import atomic_write

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Heptad demos</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; color: #222; }}
section {{ border-top: 1px solid #ccc; margin-top: 2rem; }}
img {{ max-width: 100%; }}
pre {{ background: #f4f4f4; padding: .6rem .8rem; overflow-x: auto; }}
</style>
<h1>Heptad demos</h1>
<p>Made on this machine, by the command above each picture. They show what a package does, and are no benchmark.</p>
{sections}
</html>
"""


def section(group: str, out: Path) -> tuple[str, bool]:
    """Run a group's demo. Return its part of the page, and whether it succeeded."""
    package, purpose = GROUPS[group]
    file = out / f"{group}.png"
    command = ["heptad", group, "demo", "--out", str(out), "--plot", str(file)]
    print(f"\n$ {shlex.join(command)}", flush=True)
    done = subprocess.run([Path(sys.executable).with_name("heptad"), *command[1:]], stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    succeeded = done.returncode == 0
    picture = f'<img src="{file.name}" alt="The picture of heptad {group} demo">'
    parts = [
        f"<h2>heptad-{package}</h2><p>{escape(purpose)}.</p>",
        f"<pre>$ {escape(shlex.join(command))}</pre>",
        picture if succeeded else f"<p><strong>This demo failed, with exit status {done.returncode}.</strong></p>",
        f"<pre>{escape(done.stdout)}</pre>",
    ]
    return "\n".join(["<section>", *parts, "</section>"]), succeeded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=list(GROUPS))
    parser.add_argument("--out", type=Path, default=Path("build/demo"))
    arguments = parser.parse_args()
    sections, succeeded = zip(*(section(group, arguments.out) for group in arguments.groups), strict=True)
    with atomic_write(arguments.out / "index.html") as stream:
        stream.write(PAGE.format(sections="\n".join(sections)).encode())
    print(f"\nOpen {arguments.out / 'index.html'}")
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
