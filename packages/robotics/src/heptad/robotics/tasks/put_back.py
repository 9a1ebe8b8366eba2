"""Putting a block back."""

import numpy as np

from .tabletop import HOVER, Tabletop, Vector

HALF, TRAY, TOLERANCE = 0.02, 0.045, 0.04
# The fingertips' height in a grasp, and that below which an expert opens or closes them.
GRASP, DOWN = 0.008, 0.04
OPEN = 0.7


class PutBack(Tabletop):
    """Carry a block to the tray. When the lamp lights, set it down within 4 cm of where it began, at the first try."""

    usual_wait, steps = (1, 4), 46
    things = f"""
    <body name="block"><freejoint/>
      <geom name="block" type="box" size="{HALF} {HALF} {HALF}" mass="0.05" condim="4" rgba="0.9 0.1 0.1 1"/>
    </body>
    <body mocap="true"><geom class="seen" type="box" size="{TRAY} {TRAY} 0.001" rgba="0.3 0.6 0.9 1"/></body>
    """

    def arrange(self) -> str:
        self.origin = self.np_random.uniform([-0.15, -0.12], [0.15, -0.01])
        self.tray = self.np_random.uniform([-0.1, 0.09], [0.1, 0.11])
        self.data.qpos[5:8], self.data.mocap_pos[0, :2] = [*self.origin, HALF], self.tray
        return "move the block to the tray, then put it back"

    @property
    def block(self) -> Vector:
        return np.array(self.data.qpos[5:8])

    def judge(self) -> bool | None:
        if self.block[2] > HALF + 0.005 or self.touched("block"):
            return None
        if np.abs(self.block[:2] - self.tray).max() < TRAY:
            if self.lights_at == np.inf:
                self.start_wait(1)
            return None
        if self.lights_at == np.inf:
            return None
        return self.in_time and bool(np.linalg.norm(self.block[:2] - self.origin) < TOLERANCE)

    def expert(self) -> Vector:
        place, (*_, height, opening) = self.block[:2], self.hand
        if not self.lit and self.lights_at < np.inf:
            return np.array([*place, HOVER, 1.0])
        goal = self.origin if self.lit else self.tray
        if not (opening < OPEN and self.touched("block")):
            action = self.go_down_at(place, GRASP, 1.0)
            action[3] = not (action[2] == GRASP and height < DOWN and opening > OPEN)
            return action
        action = self.go_down_at(goal, GRASP)
        action[3] = action[2] == GRASP and height < DOWN
        return action
