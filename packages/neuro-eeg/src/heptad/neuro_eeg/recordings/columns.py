"""What each column of a headset's CSV file is."""

import re
from dataclasses import dataclass

from ..channels import is_electrode, why_not_eeg
from ..preparation import microvolts_in
from .text_header import Header

_TIME = ("timestamps?(s|ms|us|ns)?", "(unix|lsl)?(time|times|timestamps?|ts|t|zeit)(s|sec|seconds|ms|us|ns|[0-9]+hz)?")
_DATE = "datetime|date|seconds|secs?|ms|timestampformatted"
_ROLES = {
    "marker": r"markers?(channel|valueint|value|[0-9]+)?|eegmarkerhardware|events?(id|code|type)?|stim|stimulus|"
    r"trig(ger)?s?|status|annotations?|elements",
    "label": r"labels?|class|target|condition|state|stage|task|y|eyedetection",
    "subject": r"subject(id)?|participant(id)?",
    "session": r"session(id)?",
    "run": r"run",
    "trial": r"trial|epoch",
    "other": r"|unnamed.*|id|n|row|other[0-9]*|notused|marker(index|type)|event(date|duration)",
}
_UNIT = re.compile(r"\s*(?:[(\[]\s*(\w+)\s*[)\]]|[_ ]([mµμun]V))$")


@dataclass(frozen=True)
class Columns:
    """The columns' names, and their places by role. `others` gives the reason for those that are not read."""

    names: list[str]
    signals: list[int]
    roles: dict[str, list[int]]
    others: dict[int, str]
    time: int | None
    unit: str | None


def stated_rate(preamble: str) -> float | None:
    """Return the rate that OpenBCI's comments, Emotiv's first line or OpenViBE's first heading state."""
    form = r"(?:sampl(?:e|ing)[ _]?(?:rate|freq\w*)?|sfreq|\bfs)(?: ?\(hz\))?\s*[=:]\s*(?:eeg_)?|\btime:(?=[0-9]+hz)"
    found = re.search(rf"(?:{form})([0-9]+(?:\.[0-9]+)?)", preamble, re.IGNORECASE)
    return float(found[1]) or None if found else None


def _headings(header: Header) -> list[str]:
    labels = re.search(r"labels:\s*([^,\n]+)", header.preamble)
    if labels and len(labels[1].split()) == header.width:
        return labels[1].split()
    if header.names:
        return header.names
    if "openbci" in header.preamble.lower():
        # Older versions write no headings: a counter, the channels, three accelerations and the time.
        stated = re.search(r"number of channels\s*=\s*([0-9]{1,3})", header.preamble, re.IGNORECASE)
        count = int(stated[1]) if stated else max((n for n in (4, 8, 16) if n < header.width), default=0)
        names = ["Sample Index", *(f"EXG Channel {number}" for number in range(count))]
        return (names + [f"Aux {number}" for number in range(1, header.width)])[: header.width]
    return [str(number + 1) for number in range(header.width)]


def sort_columns(header: Header) -> Columns:
    """Give each column its role by its heading."""
    names, units = list(_headings(header)), set()
    for place, name in enumerate(names):
        if (unit := _UNIT.search(name)) and microvolts_in(unit[1] or unit[2]):
            names[place] = name[: unit.start()]
            units.add(unit[1] or unit[2])
    keys = [re.sub(r"[\W_]+", "", name.lower().replace("µ", "u")) for name in names]
    clocks = [place for form in (*_TIME, _DATE) for place, key in enumerate(keys) if re.fullmatch(form, key)]
    clocks = list(dict.fromkeys(clocks))
    roles: dict[str, list[int]] = {role: [] for role in _ROLES}
    signals, others = list[int](), dict.fromkeys(clocks[1:], "it is a second clock")
    for place, key in enumerate(keys):
        role = next((role for role, form in _ROLES.items() if re.fullmatch(form, key)), None)
        if role == "label" and key == "y" and "x" in keys:
            role = None
        if place not in clocks:
            (signals if role is None else roles[role]).append(place)
    others |= {place: "it is no signal" for place in roles.pop("other") if keys[place]}
    # Headsets' programs write band powers, contact qualities and motion beside the EEG, under names of their own.
    vendors = [
        [place for place in signals if names[place].upper().startswith("RAW_") and is_electrode(names[place][4:])],
        [place for place in signals if keys[place].startswith("exgchannel")],
        [place for place in signals if is_electrode(names[place])] if {"counter", "eegcounter"} & set(keys) else [],
    ]
    if eeg := next(filter(None, vendors), None):
        for place in set(signals) - set(eeg):
            others[place] = why_not_eeg(names[place]) or "it is not the headset's raw EEG"
        signals = eeg
        names = [name[4:] if place in vendors[0] else name for place, name in enumerate(names)]
    unit_of_all = units.pop() if len(units) == 1 else "uV" if eeg else None
    return Columns(names, signals, roles, dict(sorted(others.items())), clocks[0] if clocks else None, unit_of_all)
