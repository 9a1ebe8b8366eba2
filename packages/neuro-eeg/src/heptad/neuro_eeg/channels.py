"""Electrode names, as recorders spell them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

_RENAMED = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}
_ROWS = "N|FP|AFP|AF|AFF|F|FFC|FFT|FC|FT|FCC|FTT|C|T|CCP|TTP|CP|TP|CPP|TPP|P|PPO|PO|POO|O|OI|I"
_SCALP = re.compile(rf"({_ROWS})(Z|([1-9]|10)H?)", re.ASCII)
_PREFIX = re.compile(r"^(EEG[\s_.:-]*|POL\s+)", re.IGNORECASE)
_COMMON_REFERENCE = re.compile(r"[\s_:-]+(REF\d?|C?LE|LER|AVG?|AR|CAR)$", re.IGNORECASE)
_EAR_REFERENCE = re.compile(r"(\w+)\s*[_:/-]\s*([AM][12]|A1\+?A2|M1\+?M2|A12)", re.IGNORECASE)
_SHAFT = re.compile(r"(HR|ACC|LOC|ROC|TEMP) ?[0-9]+(-.+)?")
# The kinds of channel that MNE measures in volts on or in the head.
BRAIN_TYPES = ("eeg", "seeg", "ecog", "dbs")
MARKED_BAD = "the file marks it as bad"
# Each pattern is searched for in a name's words, which are in capitals with one space between them.
_OTHER_SIGNALS = {
    "heart": r"\b[A-Z]?E[CK]G|E[CK]G\b|\b(PPG|PLET\w*|PULSE|HEART\w*|H ?R|BVP)\b",
    "eyes": r"EOG|\b(LOC|ROC|[HV]EO[A-Z]?|EYE\w*|PUPIL\w*|BLINK\w*)\b|^E [12] ([AM] [12]|FPZ)$",
    "muscles": r"EMG|\b(CHIN|[LR]?LEG|SUBMENTAL|TIBIAL?\w*)\b",
    "breathing": (
        r"\b(RESP\w*|\w*FLOW|THOR\w*|ABD\w*|CHEST|NASAL|SNOR\w*|S[AP]O 2|(ET)?CO 2|OSAT|BREATH\w*|EFFORT|THERM\w*|"
        r"CANNULA|PTAF|CPAP|PRESSURE)\b"
    ),
    "skin": r"\b(GSR|EDA|TEMP|TEMPERATURE)\b",
    "motion": r"\b(ACC[XYZ]?|ACCEL\w*|GYRO?[XYZ]?|GYROSCOPE|MAG[XYZ]|MAGNETO\w*|MOTION|POSITION|BODY|[XYZ] DIR)\b",
    "events": r"\b(STATUS|STIM?|STIMULUS|TRIG\w*|TRG|TTL|SYNC|MARK(ER)?S?|EVENTS?|PHOTIC|ANNOTATIONS?)\b",
    "an auxiliary input": (
        r"\b(AUX\w*|MISC|EXG \d$|ERG|ANALOG|DIGITAL|AUDIO|SOUND|LIGHT|PHOTO\w*|DIODE|VNS)\b|^DC \d+( DC)?$"
    ),
    "the recorder's state": (
        r"\b(BATTERY|COUNTER|PACKET\w*|TIME|TIMESTAMPS?|SAMPLE|INDEX|INTERPOLATED|QUALITY|IMPEDANCE|C?Q [A-Z]+|"
        r"VALIDATION|IBI|BURSTS|SUPPR)\b"
    ),
}


def _bare(name: str) -> str:
    """Return a name without its padding, its kind and the reference that all channels share."""
    while True:
        short = _COMMON_REFERENCE.sub("", _PREFIX.sub("", " ".join(name.split()).strip(". "))).strip(". ")
        if (ear := _EAR_REFERENCE.fullmatch(short)) and _SCALP.fullmatch(ear[1].upper()):
            short = ear[1]
        if not short or short == name:
            return name
        name = short


@lru_cache(maxsize=1 << 14)
def channel_key(name: str) -> str:
    """Return what two spellings of one electrode have in common, in capitals.

    `Fc5.` gives FC5, `EEG Fp1-Ref` and `Fp1-A1` give FP1, and T3 gives T7. A bipolar pair keeps both its names.
    """
    while (key := "-".join(_RENAMED.get(end.strip(), end.strip()) for end in _bare(name.upper()).split("-"))) != name:
        name = key
    return key


def is_electrode(name: str) -> bool:
    """Whether a name is a place of the 10-05 system, or a pair of them."""
    return all(_SCALP.fullmatch(end) for end in channel_key(name).split("-"))


def usual_spelling(name: str) -> str:
    """Return an electrode's name as the 10-05 system prints it (`Fc5.` gives FC5), and any other name as it is."""
    if not is_electrode(name):
        return name.strip()
    return _bare(name.upper()).replace(" ", "").replace("FP", "Fp").replace("Z", "z").replace("H", "h")


def why_not_eeg(name: str, kind: str = "eeg") -> str | None:
    """Return the reason to leave a channel out, from MNE's type for it or from its name."""
    if kind not in BRAIN_TYPES:
        return f"its type is {kind}"
    if not any(map(str.isalnum, name)):
        return "it has no name"
    # Contacts in the brain have names such as LOC1 and TEMP3, so their type is believed.
    if kind != "eeg" or is_electrode(name):
        return None
    if channel_key(name).startswith("$"):
        return "its name suggests a Nihon Kohden amplifier's own reference"
    words = " ".join(re.findall(r"[A-Z]+|\d+", _PREFIX.sub("", name.strip()).upper()))
    return next((f"its name suggests {what}" for what, form in _OTHER_SIGNALS.items() if re.search(form, words)), None)


@dataclass(frozen=True)
class Montage:
    """All channels of a file in its order: `names` have distinct keys, and `spellings` are the file's own.

    `ignored` gives the reason for each channel that is left out. Those among `names` can still be asked for.
    """

    names: tuple[str, ...]
    spellings: tuple[str, ...]
    ignored: dict[str, str]

    @classmethod
    def of(cls, spellings: Sequence[str], kinds: Sequence[str] = (), bad: Sequence[int] = ()) -> "Montage":
        """Name and judge channels. Of two with one key, the later or the older name gets a number: `T3 #2`."""
        names = [usual_spelling(spelling) or "-" for spelling in spellings]
        keys = list(map(channel_key, names))
        seen: Counter[str] = Counter()
        # Sorting makes the choice independent of the channels' order in the file.
        for place in sorted(range(len(names)), key=lambda i: (names[i].upper() != keys[i], spellings[i].upper())):
            seen[keys[place]] += 1
            if (number := seen[keys[place]]) > 1:
                while channel_key(f"{names[place]} #{number}") in keys:
                    number += 1
                names[place] += f" #{number}"
                keys.append(channel_key(names[place]))
        kinds = kinds or ["eeg"] * len(names)
        if set(kinds) <= {"misc", "stim"}:  # `mne.create_info` was given no types
            kinds = ["eeg" if kind == "misc" else kind for kind in kinds]
        # EDF has no type for contacts in the brain. So many channels of one name are a depth electrode.
        shafts = [found[1] if (found := _SHAFT.fullmatch(key)) else "" for key in map(channel_key, spellings)]
        kinds = [
            "seeg" if kind == "eeg" and shaft and shafts.count(shaft) > 6 else kind
            for kind, shaft in zip(kinds, shafts, strict=True)
        ]
        reasons = [
            why_not_eeg(spelling, kind) or (MARKED_BAD if place in bad else None)
            for place, (spelling, kind) in enumerate(zip(spellings, kinds, strict=True))
        ]
        return cls(tuple(names), tuple(spellings), {n: why for n, why in zip(names, reasons, strict=True) if why})

    @property
    def kept(self) -> tuple[str, ...]:
        """The names of the channels that are read by default."""
        return tuple(name for name in self.names if name not in self.ignored)

    @property
    def lookalikes(self) -> list[str]:
        """The channels that have an electrode's name by chance: C3 in a file that counts on to C11, as BioSemi's do."""
        rows = {name[:-2] for name in map(channel_key, self.names) if name.endswith("11")}
        return [name for name in self.kept if is_electrode(name) and name.upper().rstrip("0123456789") in rows]

    def find(self, name: str) -> int | None:
        """Return the place of a channel under any spelling, or None."""
        for known in (self.names, self.spellings):
            if name in known:
                return known.index(name)
        key = channel_key(name)
        return next((place for place, own in enumerate(self.names) if channel_key(own) == key), None)

    def places(self, names: Sequence[str]) -> list[int]:
        """Return the places of those of `names` that the file has."""
        return list(dict.fromkeys(place for place in map(self.find, names) if place is not None))
