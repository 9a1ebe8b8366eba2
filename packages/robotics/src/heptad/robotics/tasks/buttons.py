"""Ordered buttons."""

import numpy as np

from .tabletop import COLOURS, HOME, NEAR, Tabletop, Vector

HEIGHT, CLICK = 0.045, 0.005


class Buttons(Tabletop):
    """Press three sprung buttons in the order of the instruction. They keep no trace of it.

    A press puts the lamp out, and it lights again only after the hand has gone home and waited.
    """

    usual_wait, steps, waits = (0, 2), 42, 3
    things = "".join(
        f"""<body name="{name}" gravcomp="1">
        <joint name="{name}" type="slide" axis="0 0 -1" range="0 0.015" stiffness="200" damping="8"/>
        <geom type="cylinder" size="0.032 0.015" pos="0 0 {HEIGHT - 0.015}" mass="0.05" rgba="{rgba}"/>
        </body>"""
        for name, rgba in COLOURS.items()
    )

    def arrange(self) -> str:
        self.places = self.np_random.permutation(self.three_places())
        for name, place in zip(COLOURS, self.places, strict=True):
            self.model.body(name).pos[:2] = place
        # No colour follows itself.
        self.order = list(np.cumsum([self.np_random.integers(3), *self.np_random.integers(1, 3, 2)]) % 3)
        self.down: set[int] = set()
        self.start_wait()
        return "press " + ", then ".join(list(COLOURS)[k] for k in self.order)

    def judge(self) -> bool | None:
        before, self.down = self.down, set(np.flatnonzero(self.data.qpos[5:] > CLICK).tolist())
        if pressed := self.down - before:
            if not self.in_time or pressed != {self.order.pop(0)}:
                return False
            self.lights_at = np.inf
        elif self.lights_at == np.inf and self.distance(HOME) < NEAR:
            self.start_wait()
        return None if self.order else True

    def expert(self) -> Vector:
        return self.go_down_at(self.places[self.order[0]], HEIGHT - 0.025) if self.lit else self.go_home()
