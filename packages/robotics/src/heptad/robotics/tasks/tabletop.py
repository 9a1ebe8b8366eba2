"""What the tasks share: a table, a lamp, and a two-fingered hand on a gantry. Lengths are in metres."""

import string
from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from heptad.shared.errors import InputError

from .camera import picture

Vector = NDArray[np.float64]
Observation = dict[str, Any]

FPS, SUBSTEPS = 5, 20
NAMES = ("x", "y", "z", "gripper")
LOWEST, HIGHEST = np.array([-0.22, -0.16, 0.0, 0.0]), np.array([0.22, 0.2, 0.15, 1.0])
# The farthest that each set point moves in one step.
PACE = np.array([0.09, 0.09, 0.055, 1.5])
OPENING = 0.045
HOME, HOVER = np.array([0.0, 0.15]), 0.085
# An expert descends once it is this near to its goal.
NEAR = 0.04
COLOURS = {"red": "0.9 0.1 0.1 1", "green": "0.1 0.75 0.15 1", "blue": "0.1 0.25 0.95 1"}
LAMP = {False: (0.2, 0.2, 0.2, 1.0), True: (1.0, 0.9, 0.1, 1.0)}
VIDEO_SIZE, MOST_WAIT = 256, 10_000

SCENE = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast" cone="elliptic" impratio="5"/>
  <default>
    <geom solref="0.02 1"/>
    <default class="hand"><geom contype="2" conaffinity="1" mass="0.1" rgba="0.15 0.15 0.2 1" friction="1.5"/></default>
    <default class="seen"><geom contype="0" conaffinity="0"/></default>
  </default>
  <worldbody>
    <geom name="table" type="plane" size="0 0 1" rgba="0.78 0.72 0.62 1"/>
    <geom name="lamp" class="seen" type="sphere" size="0.035" pos="-0.2 0.26 0.03"/>
    <body name="hand" gravcomp="1" childclass="hand">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <geom type="box" size="0.02 0.012 0.006" pos="0 0 0.056" rgba="1 1 1 1" mass="0.3"/>
      <body gravcomp="1">
        <joint name="left" type="slide" axis="-1 0 0" armature="0.2"/>
        <geom type="box" size="0.006 0.018 0.025" pos="-0.006 0 0.025"/>
      </body>
      <body gravcomp="1">
        <joint name="right" type="slide" axis="1 0 0" armature="0.2"/>
        <geom type="box" size="0.006 0.018 0.025" pos="0.006 0 0.025"/>
      </body>
    </body>
    {things}
  </worldbody>
  <actuator>
    <position joint="x" kp="3000" dampratio="1" forcerange="-40 40"/>
    <position joint="y" kp="3000" dampratio="1" forcerange="-40 40"/>
    <position joint="z" kp="3000" dampratio="1" forcerange="-15 15"/>
    <position joint="left" kp="400" dampratio="1"/>
    <position joint="right" kp="400" dampratio="1"/>
  </actuator>
</mujoco>
"""


class Tabletop(gymnasium.Env[Observation, NDArray[np.float32]], ABC):
    """An action is where the fingertips should go, and how far they should be open, from 0 to 1.

    `wait` is the number of steps before the lamp lights, or the least and the most of them. An episode ends at its
    success or first mistake, with `info["is_success"]`, or is cut short some steps after an expert would be done.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": FPS}  # noqa: RUF012
    things: str
    usual_wait: tuple[int, int]
    # The steps allowed beside the waits, and the number of waits.
    steps: int
    waits = 1

    def __init__(
        self, size: int = 64, wait: int | tuple[int, int] | None = None, render_mode: str | None = None
    ) -> None:
        ends = np.array(self.usual_wait if wait is None else wait, object).ravel()
        whole = len(ends) in (1, 2) and all(isinstance(end, int | np.integer) for end in ends)
        if not (whole and 0 <= ends[0] <= ends[-1] <= MOST_WAIT):
            raise InputError(f"a wait is from 0 to {MOST_WAIT:,} whole steps, the least first, not {wait}")
        if not (isinstance(size, int | np.integer) and 16 <= size <= 1024):
            raise InputError(f"the size of the images is from 16 to 1024 pixels, not {size}")
        self.wait = int(ends[0]), int(ends[-1])
        self.size, self.render_mode = size, render_mode
        self.model = mujoco.MjModel.from_xml_string(SCENE.format(things=self.things))
        self.data = mujoco.MjData(self.model)
        self.action_space = spaces.Box(LOWEST.astype(np.float32), HIGHEST.astype(np.float32))
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (size, size, 3), np.uint8),
            state=spaces.Box(-2, 2, (4,)),
            instruction=spaces.Text(100, charset=string.ascii_lowercase + " ,"),
        )
        self._fingers = self.model.geom_contype == 2
        self.time, self.instruction = 0, ""
        self.lights_at: float = np.inf

    @abstractmethod
    def arrange(self) -> str:
        """Lay out an episode, and return its instruction."""

    @abstractmethod
    def judge(self) -> bool | None:
        """Return whether the episode has been won or lost, or None while it goes on."""

    @abstractmethod
    def expert(self) -> Vector:
        """Return the action of a script that knows the hidden state."""

    def move_scenery(self) -> None:
        """Move what the hand does not, before a step."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.time, self.lights_at = 0, np.inf
        self._goal = np.array([*(HOME + self.np_random.uniform(-0.015, 0.015, 2)), HOVER, 0.0])
        self.data.qpos[:3] = self.data.ctrl[:3] = self._goal[:3]
        self.instruction = self.arrange()
        mujoco.mj_forward(self.model, self.data)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        wanted = np.asarray(action, float)
        if wanted.shape != (4,) or not np.isfinite(wanted).all():
            raise InputError(f"an action is four finite numbers ({', '.join(NAMES)}), not {action}")
        self.time += 1
        self.move_scenery()
        reach = np.arange(1, SUBSTEPS + 1)[:, None] * PACE / SUBSTEPS
        path = self._goal + (wanted.clip(LOWEST, HIGHEST) - self._goal).clip(-reach, reach)
        for controls in path[:, [0, 1, 2, 3, 3]] * [1, 1, 1, OPENING, OPENING]:
            self.data.ctrl = controls
            mujoco.mj_step(self.model, self.data)
        self._goal = path[-1]
        mujoco.mj_forward(self.model, self.data)
        verdict = self.judge()
        late = verdict is None and self.time >= self.steps + self.waits * self.wait[1]
        return self._observe(), float(bool(verdict)), verdict is not None, late, {"is_success": bool(verdict)}

    def render(self) -> Any:
        return picture(self.model, self.data, VIDEO_SIZE)

    @property
    def hand(self) -> Vector:
        """The fingertips' position, and their opening from 0 to 1."""
        return np.append(self.data.qpos[:3], self.data.qpos[3:5].sum() / (2 * OPENING))

    @property
    def lit(self) -> bool:
        return self.time >= self.lights_at

    @property
    def in_time(self) -> bool:
        """Whether the lamp was already lit when the last action was chosen."""
        return self.time > self.lights_at

    def start_wait(self, extra: int = 0) -> None:
        self.lights_at = self.time + extra + int(self.np_random.integers(self.wait[0], self.wait[1] + 1))

    def three_places(self) -> Vector:
        """Return (x, y) of three things side by side, from left to right."""
        offsets = self.np_random.uniform(-1, 1, (3, 2)) * [0.018, 0.06]
        return np.asarray(offsets + np.array([[-0.12, -0.03], [0, -0.03], [0.12, -0.03]]))

    def touched(self, *geoms: str) -> list[int]:
        """Return the positions, among `geoms`, of those that the hand is in contact with."""
        pairs = self.data.contact.geom
        met = set(pairs[self._fingers[pairs].any(1)].ravel())
        return [k for k, name in enumerate(geoms) if self.model.geom(name).id in met]

    def distance(self, place: Vector) -> float:
        return float(np.linalg.norm(self.hand[:2] - place))

    def go_home(self) -> Vector:
        return np.array([*HOME, HOVER, 0.0])

    def go_down_at(self, place: Vector, height: float, opening: float = 0.0) -> Vector:
        return np.array([*place, height if self.distance(place) < NEAR else HOVER, opening])

    def _observe(self) -> Observation:
        self.model.geom("lamp").rgba = LAMP[self.lit]
        image = picture(self.model, self.data, self.size)
        return {"image": image, "state": self.hand.astype(np.float32), "instruction": self.instruction}
