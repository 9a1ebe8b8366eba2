"""Trials from any source, at once or in pieces."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from heptad.shared import InputError

from ..channels import channel_key
from ..preparation import Preparation, Reading
from ..trials import Trials, join
from ..wording import condensed, counted, listed
from .copies import copy_notes
from .cutting import cut
from .epochs import to_epochs
from .planning import settle
from .recording import Opened
from .sources import Source, locate

# The values that `read_trials` holds at most, at four bytes each.
MOST_VALUES = 1 << 32


class TooShort(InputError):
    """No trial of the wanted length fits into the data, which `args[0]` names."""

    def __str__(self) -> str:
        return f"{self.args[0]}: gives no trials. It is shorter than one; pass a smaller --length."


def read_trials(
    source: Source, preparation: Preparation | None = None, reading: Reading | None = None, *, labelled: bool = True
) -> Trials:
    """Return all trials of a file, a folder, a table of files, `Raw` or `Epochs`, in µV.

    Several files are brought to the channels that all of them have, and to the rate that most have. Unless `labelled`,
    labels may be absent, and a recording without the events is cut into consecutive windows.
    """
    data = locate(source, reading or Reading(), labelled=labelled)
    parts = list(data.parts())
    try:
        settled = settle(preparation or Preparation(), parts, labelled=labelled)
    except InputError as error:
        raise InputError(". ".join([str(error), *(text for text in data.notes if "--labels" in text)])) from None
    common, notes = (settled.channels, []) if settled.channels else _common_channels(parts)
    rates = Counter(part.sfreq for part in parts)
    rate = settled.resample or max(sorted(rates), key=rates.__getitem__)
    if len(rates) > 1:
        notes.append(f"The rates {listed(f'{each:g}' for each in sorted(rates))} Hz were brought to {rate:g} Hz.")
    files = [part.file for part in parts]
    pieces: list[Trials] = []
    values = 0
    while parts:
        for piece in cut(parts.pop(0), replace(settled, channels=common), labelled=labelled):
            pieces.append(_at_rate(piece, rate))
            if (values := values + pieces[-1].signals.size) > MOST_VALUES:
                raise InputError(
                    f"{data.where}: the trials hold more than the limit of {MOST_VALUES:,} values; "
                    "take fewer with --channels or --resample, or use iter_trials"
                )
    notes = [*data.notes, *notes, *condensed((text for piece in pieces for text in piece.notes), files)]
    if not (pieces := [piece for piece in pieces if len(piece)]):
        raise _nothing_left(data.where, notes)
    sizes = [piece.signals.shape[-1] for piece in pieces]
    if max(sizes) - min(sizes) > 1 + rate / min(rates):
        raise InputError(
            f"{data.where}: the trials last {min(sizes) / rate:g} to {max(sizes) / rate:g} s; pass --length"
        )
    seconds = settled.length or (settled.window[1] - settled.window[0] if settled.window else 0)
    size = round(seconds * rate) if len(rates) > 1 and abs(seconds * rate - sizes[0]) <= 1 + rate / min(rates) else 0
    trials = join([_at_size(piece, size or min(sizes)) for piece in pieces])
    stored = replace(trials.preparation, channels=settled.channels)
    return replace(trials, name=data.name, preparation=stored, notes=(*notes, *copy_notes(pieces)))


def iter_trials(
    source: Source,
    preparation: Preparation | None = None,
    reading: Reading | None = None,
    *,
    labelled: bool = False,
    needs: Sequence[str] | None = None,
    every_row: bool = False,
) -> Iterator[Trials]:
    """Yield the trials of `read_trials` in pieces of bounded size, each in its own file's montage and rate.

    `needs` are the channels that a model uses. Other channels then have no part in a reference or a rejection. With
    `every_row`, the events rename trials that are cut already, and leave none of them out.
    """
    data, settled = locate(source, reading or Reading(), labelled=labelled), preparation or Preparation()
    parts: Iterable[Opened] = data.parts()
    if len(data.entries) == 1:
        parts = list(parts)
        settled = settle(settled, parts, labelled=labelled)
    elif labelled or (settled.window is None and settled.length is None):
        settled = settle(settled, data.parts(), labelled=labelled)
    # A piece is held back until the next one, so that it can carry the notes of files that give no trial.
    last, notes = None, data.notes
    for part in parts:
        for piece in cut(part, settled, labelled=labelled, needs=needs, every_row=every_row):
            notes += piece.notes
            if len(piece):
                if last is not None:
                    yield last
                piece = _at_rate(piece, settled.resample or piece.sfreq)
                last, notes = replace(piece, name=data.name, notes=tuple(dict.fromkeys(notes))), ()
    if last is None:
        raise _nothing_left(data.where, notes)
    yield replace(last, notes=tuple(dict.fromkeys(last.notes + notes)))


def read_epochs(source: Source, *, labelled: bool = True, **options: Any) -> Any:
    """Return `mne.Epochs` in volts. The options are the fields of `Preparation` and `Reading`.

    The metadata holds each trial's `subject`, `session`, `run`, `label`, `file`, `split` and `onset`. What the reader
    noticed goes to MNE's log.
    """
    from mne.utils import logger

    known = [{field.name for field in fields(kind)} for kind in (Preparation, Reading)]
    if unknown := sorted(set(options).difference(*known)):
        raise InputError(f"read_epochs has no option {listed(unknown)}; it has {listed(sorted(set.union(*known)), 20)}")
    preparing, reading = ({name: options[name] for name in names & set(options)} for names in known)
    trials = read_trials(source, Preparation(**preparing), Reading(**reading), labelled=labelled)
    for text in trials.notes:
        logger.info("%s", text)
    return to_epochs(trials)


def _nothing_left(where: str, notes: Iterable[str]) -> InputError:
    reasons = " ".join(dict.fromkeys(text for text in notes if "trial" in text))
    return InputError(f"{where}: gives no trials. {reasons}") if reasons else TooShort(where)


def _common_channels(parts: Sequence[Opened]) -> tuple[tuple[str, ...] | None, list[str]]:
    """Return the channels that every file has, in the first one's order, and a note on the others."""
    if len(parts) == 1:
        return None, []
    common = list(parts[0].montage.kept)
    for part in parts:
        keys = set(map(channel_key, part.montage.kept))
        if not (shared := [name for name in common if channel_key(name) in keys]):
            raise InputError(
                f"{part.file}: has {listed(part.montage.kept) or 'no EEG channel'}, and none of the channels that the "
                f"files before it share ({listed(common)}). Channels are matched by name"
            )
        common = shared
    keys = set(map(channel_key, common))
    rest = {channel_key(name): name for part in parts for name in part.montage.kept if channel_key(name) not in keys}
    note = f"Kept the {counted(len(common), 'channel')} that all files have, and left out {listed(rest.values(), 40)}."
    return tuple(common), [note] * bool(rest)


def _at_rate(trials: Trials, rate: float) -> Trials:
    if not 1e-3 <= rate / trials.sfreq <= 100:
        raise InputError(f"trials at {trials.sfreq:g} Hz cannot be brought to {rate:g} Hz")
    return trials.at_rate(rate) if len(trials) else trials


def _at_size(trials: Trials, size: int) -> Trials:
    """Make up for the sample by which a window's length differs when it is rounded at another rate."""
    signals = trials.signals[..., :size]
    if short := size - signals.shape[-1]:
        signals = np.pad(signals, ((0, 0), (0, 0), (0, short)), "edge")
    return replace(trials, signals=signals)
