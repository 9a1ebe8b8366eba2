"""From what a robot or an environment gives to what a model takes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from heptad.shared.errors import InputError

from ..images import resized
from .model import Model
from .names import find_keys, telling
from .scaling import Array


def as_array(value: Any) -> NDArray[Any]:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def as_rgb(image: Any) -> NDArray[np.uint8]:
    """Take a PIL image, or an array or tensor with its channels first or last, of bytes or of floats from 0 to 1."""
    if isinstance(image, Image.Image):
        return np.asarray(image.convert("RGB"))
    given = as_array(image)
    x = given[0] if given.ndim == 4 and len(given) == 1 else given[..., None] if given.ndim == 2 else given
    if x.ndim == 3 and x.shape[2] not in (1, 3, 4) and len(x) in (1, 3, 4):
        x = x.transpose(1, 2, 0)
    if x.ndim != 3 or x.shape[2] not in (1, 3, 4) or x.dtype.kind not in "iuf" or not x.size:
        raise InputError(f"an image must be numbers of height × width × 3, not {given.dtype} of {given.shape}")
    if x.dtype != np.uint8:
        if not (x.min() >= 0 and x.max() <= 255):
            raise InputError(f"an image must be from 0 to 255, or floats from 0 to 1, not {x.min():g} to {x.max():g}")
        x = np.round(255.0 * x if x.dtype.kind == "f" and x.max() <= 1.001 else x).clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(x.repeat(3, 2) if x.shape[2] == 1 else x[..., :3])


def camera_images(model: Model, image: Any) -> NDArray[np.uint8]:
    """Return (cameras, size, size, 3) of one image, or of a mapping from the cameras' names."""
    cameras = model.robot.cameras
    if not isinstance(image, Mapping):
        if len(cameras) > 1:
            raise InputError(f"the policy has the cameras {', '.join(cameras)}; pass a dict of their images")
        image = {cameras[0]: image}
    given = {str(key): value for key, value in image.items()}
    if not (keys := find_keys(cameras, given)):
        if not len(given) == len(cameras) == 1:
            raise InputError(
                f"the policy needs the camera{'s' * (len(cameras) > 1)} {', '.join(map(repr, cameras))}, and was given "
                f"{', '.join(given)}; to evaluate it on those, choose with --camera"
            )
        keys = list(given)
        if telling(keys[0]) and telling(cameras[0]) and not keys[0].isdecimal():
            warnings.warn(f"the policy learnt from the camera {cameras[0]}, and is given {keys[0]}", stacklevel=1)
    return np.array([resized(as_rgb(given[key]), model.design.size) for key in keys])


def joint_state(model: Model, state: Any) -> Array:
    """Return the state (S,). A policy that was trained without one ignores it."""
    if not (wanted := model.robot.state_dim):
        return np.zeros(0, np.float32)
    if state is None:
        raise InputError(f"the policy was trained with a state of {wanted} numbers, and was given none")
    given = as_array(state).ravel()
    if given.dtype.kind not in "biuf" or len(given) != wanted or not np.isfinite(given).all():
        raise InputError(f"the state must be {wanted} finite numbers, not {given}")
    return given.astype(np.float32)
