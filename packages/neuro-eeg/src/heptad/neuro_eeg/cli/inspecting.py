"""`heptad eeg inspect`."""

from typing import Any

from heptad.shared.command import Json, Plot, report
from heptad.shared.files import check_outputs

from ..preparation import Reading
from .options import Data, data_options
from .showing import tell


@data_options
def inspect(data: Data, plot: Plot = None, as_json: Json = False, *, reading: Reading) -> None:
    """Show the channels, the rate and the events that recordings hold, and what is left out."""
    from ..recordings import input_files
    from ..recordings.summary import summarise

    if plot:
        check_outputs([plot], inputs=input_files(data, reading))
    record, look = summarise(data, reading)
    if plot:
        from heptad.shared.pictures import save_figure

        from ..recordings.plots import plot_glimpse

        save_figure(plot_glimpse(look), plot)
    tell(record["notes"])
    report(_table(record), record, as_json=as_json)


def _table(record: dict[str, Any]) -> dict[str, object]:
    from ..wording import counted, listed

    def counts(key: str) -> str:
        return listed((f"{label} ({count:,})" for label, count in record[key].items()), 20)

    length = f"{record['samples']:,} samples, {record['seconds']:,.1f} s"
    if record["trials"]:
        length = f"{counted(record['trials'], 'trial')} of {record['samples']:,} samples, from {record['tmin']:g} s"
    rows = {
        "Files": listed(record["files"], 3),
        "Subjects": record["subjects"] and f"{len(record['subjects'])}: {listed(record['subjects'])}",
        "Sessions": record["sessions"],
        "Runs": record["runs"],
        "Channels": f"{len(record['channels'])}: {listed(record['channels'], 80)}",
        "Ignored": listed(f"{name} ({why})" for name, why in record["reasons"].items()),
        "Flat": listed(record["flat"]),
        "Rate": f"{record['sfreq']:g} Hz",
        "Length": length,
        "Unit": record["unit"],
        "Events": counts("events") or "none",
        "Labels": counts("labels"),
        "Split": counts("split"),
    }
    return {name: value for name, value in rows.items() if value}
