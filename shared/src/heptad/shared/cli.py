"""The `heptad` command. It imports a group only when that group is called."""

import _thread
import atexit
import gc
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.metadata import EntryPoint, entry_points, version

from heptad.shared.errors import ComputationError, InputError
from heptad.shared.extras import install_command

# group: (its package's folder, what it is for). A group need not be listed here to run.
GROUPS = {
    "mrf": ("graphical", "Best labellings of Markov random fields, cell identity plans and stereo"),
    "pde": ("sciml", "Solve partial differential equations"),
    "kano": ("sciml", "Learn an operator and its formula from data"),
    "flowcast": ("sciml", "Forecast rain from radar"),
    "counts": ("sciml", "Single cells from bulk samples and spots"),
    "snn": ("snn", "Train spiking networks"),
    "dsa": ("interp-dynamics", "Compare input-driven dynamics"),
    "codec": ("interp-dynamics", "Explain a network by its units' contributions"),
    "steer": ("interp-dynamics", "Steer a language model"),
    "eeg": ("neuro-eeg", "Decode EEG"),
    "mvp": ("neuro-eeg", "Detect seizures and forecast signals"),
    "mindmix": ("neuro-eeg", "Decode listening from EEG"),
    "matris": ("materials", "Interatomic potentials"),
    "oxtal": ("materials", "Molecular crystal packings"),
    "vla": ("robotics", "Robot policies with memory"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    # Scientific libraries import objects by the million. Looking through them for garbage slows both start and exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with _no_lost_interrupts():
            _dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (InputError, ComputationError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("Error: the machine ran out of memory.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def printable(text: str) -> str:
    """Spell out control characters, so that text from a user's file cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


@contextmanager
def _no_lost_interrupts() -> Iterator[None]:
    """Repeat a Ctrl-C that arrives within a finaliser or a callback from C, such as LLVM's, where Python drops it."""
    usual, timers = sys.unraisablehook, []

    def repeat(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            timers.append(threading.Timer(0.05, _thread.interrupt_main))
            timers[-1].start()
        else:
            usual(dropped)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = usual
        for timer in timers:
            timer.cancel()


def _dispatch(arguments: list[str]) -> None:
    installed = {point.name: point for point in entry_points(group="heptad.commands")}
    group = arguments[0] if arguments else "--help"
    if group in ("--help", "-h"):
        print(_overview(installed))
    elif group == "--version":
        for name in ["heptad-shared", *sorted({point.dist.name for point in installed.values() if point.dist})]:
            print(name, version(name))
    elif group in installed:
        installed[group].load()(args=arguments[1:], prog_name=f"heptad {group}")
    elif group in GROUPS:
        folder = GROUPS[group][0]
        if any(point.dist and point.dist.name == f"heptad-{folder}" for point in installed.values()):
            raise InputError(f"'heptad {group}' is not in the installed release of heptad-{folder}.")
        raise InputError(f"'heptad {group}' needs heptad-{folder}, which is not installed; {install_command(folder)}")
    else:
        close = get_close_matches(group, list(installed), n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "'heptad' lists the installed ones."
        raise InputError(f"there is no group '{group}'. {hint}")


def _overview(installed: dict[str, EntryPoint]) -> str:
    lines = ["Usage: heptad GROUP VERB [ARGUMENTS]", "", "Installed groups:"]
    for name, point in sorted(installed.items()):
        purpose = GROUPS[name][1] if name in GROUPS else ""
        lines.append(f"  {name:<9} {purpose} ({point.dist.name if point.dist else point.module})")
    if not installed:
        lines.append("  none. In a Heptad checkout, run: make install")
    lines += ["", "'heptad GROUP --help' lists a group's verbs, and 'heptad GROUP demo' shows it at work."]
    return "\n".join(lines)
