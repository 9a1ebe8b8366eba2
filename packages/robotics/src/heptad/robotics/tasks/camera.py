"""Pictures from MuJoCo's ray caster, which needs no OpenGL."""

from functools import cache
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

EYE, FOCUS = np.array([0.0, -0.46, 0.56]), np.array([0.0, 0.035, 0.02])
HALF_VIEW = 0.33  # the tangent of half the angle of view
LIGHT = np.array([-0.3, -0.5, 0.81])
AMBIENT = 0.5


@cache
def _rays(size: int) -> NDArray[np.float64]:
    forward = (FOCUS - EYE) / np.linalg.norm(FOCUS - EYE)
    right = np.array([1.0, 0.0, 0.0])
    offsets = HALF_VIEW * ((2 * np.arange(size) + 1) / size - 1)
    rays = forward + offsets[None, :, None] * right - offsets[:, None, None] * np.cross(right, forward)
    return np.ravel(rays / np.linalg.norm(rays, axis=2, keepdims=True))


def picture(model: Any, data: Any, size: int) -> NDArray[np.uint8]:
    """Return (size, size, 3): the colour of the geom that each ray meets, shaded by the angle of its surface."""
    count = size * size
    geoms, distances, normals = np.empty(count, np.int32), np.empty(count), np.empty(3 * count)
    mujoco.mj_multiRay(model, data, EYE, _rays(size), None, True, -1, geoms, distances, normals, count, 10.0)
    light = AMBIENT + (1 - AMBIENT) * (normals.reshape(count, 3) @ LIGHT).clip(0, 1)
    colours = (255 * model.geom_rgba[:, :3]).take(geoms, 0) * (light * (geoms >= 0))[:, None]
    return np.asarray(colours + 0.5, np.uint8).reshape(size, size, 3)
