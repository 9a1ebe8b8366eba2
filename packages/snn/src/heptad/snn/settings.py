"""How a network is trained."""

import math
from dataclasses import dataclass

from heptad.shared import InputError

RULES = ("bptt", "ottt", "dfa", "zo", "opzo")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`shift` moves each image or event frame by up to that many pixels, and `flip` mirrors half of them.

    `rate_penalty` weighs the layers' mean squared firing rate in the loss. `step_loss` scores the readout at every step
    in place of its mean, with PIT's pull of the outputs towards 1. The online rules always score every step.

    For the online rules: `noise` is α, which falls from its first value to its second. It is added to the `perturb`ed
    quantity, from the `distribution`. `momentum` is the feedback's λ. `local_loss` weighs each layer's own readout.
    `intermediate` numbers, from 1, a layer that is the top for those beneath it. `every_step` updates the weights
    after each time step. `antithetic` uses each noise twice, the second time negated. `squared_error` is the share of
    the mean squared error in a step's loss. `feedback_scale` is the length of a class's row in dfa's random feedback.
    """

    rule: str = "bptt"
    batch_size: int = 32
    optimizer: str = "adam"
    learning_rate: float = 0.005
    weight_decay: float = 0.0
    clip: float | None = None
    label_smoothing: float = 0.0
    shift: int = 0
    flip: bool = False
    rate_penalty: float = 0.0
    step_loss: bool = False
    noise: tuple[float, float] = (0.2, 0.2)
    perturb: str = "spikes"
    distribution: str = "sign"
    momentum: float = 0.999
    local_loss: float = 0.0
    intermediate: int | None = None
    every_step: bool = False
    antithetic: bool = True
    squared_error: float = 0.05
    feedback_scale: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "noise", tuple(self.noise))
        for name, choices in [
            ("rule", RULES),
            ("optimizer", ("adam", "sgd")),
            ("perturb", ("spikes", "potentials")),
            ("distribution", ("sign", "gaussian", "sphere")),
        ]:
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in ("batch_size", "learning_rate", "feedback_scale"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be above 0, and is {getattr(self, name)}")
        for name in ("weight_decay", "shift", "rate_penalty", "local_loss"):
            if not 0 <= getattr(self, name) < math.inf:
                raise InputError(f"{name} must be 0 or more, and is {getattr(self, name)}")
        for name in ("momentum", "label_smoothing", "squared_error"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 0 and below 1, and is {getattr(self, name)}")
        if len(self.noise) != 2 or not all(0 < size < math.inf for size in self.noise):
            raise InputError(f"noise is two sizes above 0, not {self.noise}")
        if self.intermediate is not None and self.intermediate < 1:
            raise InputError(f"the intermediate layer is numbered from 1, and is {self.intermediate}")
        if self.rule == "bptt" and (self.local_loss or self.intermediate is not None or self.every_step):
            raise InputError("local losses, an intermediate layer and updates at every step need an online rule")
