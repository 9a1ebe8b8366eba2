"""Electrode names, as recorders spell them."""

import re

_RENAMED = {"T3": "T7", "T4": "T8", "T5": "P7", "T6": "P8"}


def channel_key(name: str) -> str:
    """Return what two spellings of one electrode have in common, in capitals: `Fc5.` gives FC5, and T3 gives T7."""
    key = re.sub(r"^EEG[ _-]*|[ _-]+(REF|LE)$", "", name.strip().upper()).strip(". ") or name
    return _RENAMED.get(key, key)
