"""Which axis of an array is which."""

from itertools import permutations

from heptad.shared import InputError

_WORDS = {"trial": 0, "epoch": 0, "channel": 1, "electrode": 1, "time": 2, "sample": 2}
_NAMES = ("trials", "channels", "time")
# Without names, an axis that is longer than this is not taken for the channels.
MOST_UNNAMED = 512


def stated_order(axes: tuple[str, ...], shape: tuple[int, ...], what: str) -> tuple[int | None, ...]:
    """Return the axes of trials, channels and time that `--axes` gives, with None for one that is not there."""
    roles = [_WORDS.get(word.lower().removesuffix("s")) for word in axes]
    if None in roles or len(set(roles)) < len(roles) or 2 not in roles or len(roles) != len(shape):
        raise InputError(
            f"{what} has the shape {shape}, and --axes must name each axis once as trials, channels or time, "
            f"not {','.join(axes)}"
        )
    return tuple(roles.index(role) if role in roles else None for role in range(3))


def trial_order(
    shape: tuple[int, ...], trials: int | None, channels: int | None, what: str, *, matlab: bool
) -> tuple[tuple[int, ...], bool]:
    """Return the axes of trials, channels and time, and whether the counts of labels and names left no other order."""
    orders = [
        order
        for order in permutations(range(3))
        if trials in (None, shape[order[0]]) and channels in (None, shape[order[1]])
    ]
    if not orders:
        counts = [f"{count} {noun}" for count, noun in ((trials, "labels"), (channels, "channel names")) if count]
        raise InputError(f"{what} has the shape {shape}, which does not fit {' and '.join(counts)}")
    if len(orders) == 1:
        return orders[0], True
    likely = [order for order in orders if channels or shape[order[1]] <= min(MOST_UNNAMED, shape[order[2]] / 2)]
    # MNE and scikit-learn have settled the order in Python. MATLAB's toolboxes each have their own.
    if not matlab and (0, 1, 2) in orders and ((0, 1, 2) in likely or (trials and not likely)):
        return (0, 1, 2), False
    if len(likely) == 1 and trials:
        return likely[0], False
    choices = " or ".join(spelt(order) for order in (likely or orders)[:3])
    raise InputError(f"{what} has the shape {shape}, and its axes are ambiguous; pass --axes {choices}")


def spelt(order: tuple[int, ...]) -> str:
    """Return an order as `--axes` takes it."""
    return ",".join(_NAMES[order.index(axis)] for axis in range(3))


def channel_axis(shape: tuple[int, ...], channels: int | None, what: str) -> int:
    """Return the axis of the channels in a continuous signal of two axes."""
    axes = [axis for axis in (0, 1) if (shape[axis] == channels if channels else 2 * shape[axis] <= shape[1 - axis])]
    if channels and not axes:
        raise InputError(f"{what} has the shape {shape}, which does not fit {channels} channel names")
    if len(axes) != 1:
        raise InputError(
            f"{what} has the shape {shape}, and its axes are ambiguous; "
            "pass --axes channels,time or time,channels or trials,time"
        )
    return axes[0]
