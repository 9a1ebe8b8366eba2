"""Finding the keys that a policy was trained on among another data set's, or an environment's."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import takewhile

_PLAIN = {"", "observation", "observations", "obs", "image", "images", "rgb", "pixels"}


def last_part(key: str) -> str:
    return re.split(r"[./]", key)[-1].casefold()


@lru_cache(1024)
def telling(key: str) -> tuple[str, ...]:
    """Return the parts that tell a key from others, last first: `front` of `observation.images.front`, of
    `obs/front_image` and of `front.rgb`, and none of `image`."""
    parts = (part.removesuffix("_image").removesuffix("_rgb") for part in re.split(r"[./]", key.casefold()))
    return tuple(part for part in parts if part not in _PLAIN)[::-1]


def find_keys(wanted: Sequence[str], keys: Collection[str]) -> list[str]:
    """Return for each wanted key the one whose end is most like its own, or nothing if any of them is in doubt."""
    found = []
    for name in wanted:
        scores = {name: (1, True)} if name in keys else {key: _likeness(name, key) for key in keys}
        best = [key for key, score in scores.items() if score[0] and score == max(scores.values())]
        if len(best) != 1 or best[0] in found:
            return []
        found += best
    return found


def _likeness(name: str, key: str) -> tuple[int, bool]:
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(telling(name), telling(key), strict=False))
    return len(list(shared)) + (telling(name) == telling(key)), last_part(name) == last_part(key)
