"""One way in for recordings: files, folders, tables and MNE's objects, as trials or as a signal that is read lazily."""

from typing import TYPE_CHECKING

from heptad.shared.exports import lazy_exports

if TYPE_CHECKING:
    from .epochs import from_epochs
    from .reader import iter_trials, read_epochs, read_trials
    from .recording import Recording
    from .sources import input_files, open_recording

__all__ = ["Recording", "from_epochs", "input_files", "iter_trials", "open_recording", "read_epochs", "read_trials"]

__getattr__ = lazy_exports(
    __name__,
    {
        "epochs": ["from_epochs"],
        "reader": ["iter_trials", "read_epochs", "read_trials"],
        "recording": ["Recording"],
        "sources": ["input_files", "open_recording"],
    },
)


def __dir__() -> list[str]:
    return __all__
