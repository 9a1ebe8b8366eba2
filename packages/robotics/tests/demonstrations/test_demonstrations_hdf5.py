"""robomimic and LIBERO files, and the choice of keys."""

import json

import h5py
import numpy as np
import pytest

from heptad.robotics.demonstrations import open_demonstrations
from heptad.shared.errors import InputError


def pixels(seed):
    return np.random.default_rng(seed).integers(0, 256, (2 + seed, 5, 6, 3), np.uint8)


def write(path, count=1, cameras=("agentview_image",), vectors=("states",), width=7, **attributes):
    with h5py.File(path, "w") as file:
        file.create_group("data").attrs.update(attributes)
        file["mask/train"] = [b"demo_0"]
        for number in range(count):
            demo = file["data"].create_group(f"demo_{number}")
            demo["actions"] = np.full((2 + number, width), number / 4)
            for camera in cameras:
                demo.create_dataset(f"obs/{camera}", data=pixels(number), compression="gzip")
                demo[f"next_obs/{camera}"] = pixels(number)
            for key in vectors:
                demo[key] = np.ones((2 + number, 3))
            demo["obs/agentview_depth"] = np.ones((2 + number, 5, 6, 1), np.float32)
    return path


def test_robomimic_counts_its_demonstrations_as_people_do(tmp_path):
    settings = json.dumps({"env_kwargs": {"control_freq": 20}})
    path = write(tmp_path / "image.hdf5", 12, vectors=["states", "obs/robot0_eef_pos"], env_args=settings)
    with h5py.File(path, "a") as file:
        file["data/demo_10"].attrs["ep_meta"] = np.bytes_(json.dumps({"lang": "open the drawer"}))
        file["data/demo_12/actions"] = np.zeros((0, 7))
    found = open_demonstrations(path)
    assert (found.format, found.fps, found.lengths) == ("robomimic HDF5", 20, list(range(2, 14)))
    assert (found.all_cameras, found.state_keys) == ({"obs/agentview_image": (5, 6)}, ())
    assert "demo_12" in found.warnings[0] and "--state may name obs/robot0_eef_pos (3)." in found.warnings[1]
    for number, read in zip([10, 2], found.episodes([10, 2]), strict=True):
        assert np.array_equal(read.images["obs/agentview_image"], pixels(number))
        assert (read.actions == number / 4).all() and read.instruction == "open the drawer" * (number == 10)
    assert next(open_demonstrations(path, state=["robot0_eef_pos", "states"]).episodes()).state.shape == (2, 6)


def test_a_libero_folder_comes_upright_with_each_files_task(tmp_path):
    same = {"cameras": ["eye_in_hand_rgb", "agentview_rgb"], "vectors": ["robot_states"]}
    task = json.dumps({"language_instruction": '"turn on the stove"'})
    write(tmp_path / "a_demo.hdf5", 2, problem_info=task, macros_image_convention="opengl", **same)
    write(tmp_path / "b_demo.hdf5", problem_info=task, macros_image_convention="opencv", **same)
    write(tmp_path / "LIVING_ROOM_SCENE2_stack_the_bowls_demo.hdf5", **same)
    write(tmp_path / "low_dim.hdf5", cameras=())
    (tmp_path / "._a_demo.hdf5").write_bytes(b"left by macOS")
    found = open_demonstrations(tmp_path)
    assert (found.format, found.cameras, found.state_keys) == ("LIBERO HDF5", ("obs/agentview_rgb",), ("robot_states",))
    assert found.instructions == ["stack the bowls"] + ["turn on the stove"] * 3
    assert "low_dim.hdf5" in found.warnings[0] and "flipped" in found.warnings[1] and len(found.files) == 4
    wanted = [pixels(0), pixels(1)[:, ::-1], pixels(0)[:, ::-1]]
    for read, frames in zip(found.episodes([3, 2, 0]), wanted, strict=True):
        assert np.array_equal(read.images["obs/agentview_rgb"], frames)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("actions", np.full((3, 7), np.nan), "actions is not finite at frame 0"),
        ("actions", np.zeros((3, 6)), "actions is 6 wide here and 7 elsewhere"),
        ("obs/agentview_image", pixels(0), "obs/agentview_image has 2 frames, but the demonstration has 3"),
        ("obs/agentview_image", "text", "has no array of numbers"),
    ],
)
def test_a_bad_demonstration_is_named(tmp_path, key, value, message):
    with h5py.File(write(tmp_path / "a.h5", 2), "a") as file:
        del file["data/demo_1"][key]
        file["data/demo_1"][key] = value
    with pytest.raises(InputError, match=f"a.h5, data/demo_1: {message}"):
        list(open_demonstrations(tmp_path).episodes())


def test_a_small_file_that_declares_huge_frames_is_refused_unread(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data/demo_0/actions"] = np.zeros((900, 2))
        file.create_dataset("data/demo_0/obs/image", (900, 8000, 8000, 3), np.uint8, chunks=(1, 64, 64, 3))
    with pytest.raises(InputError, match="smaller size"):
        open_demonstrations(tmp_path).episodes()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "holds no demonstrations"),
        (lambda path: path.write_bytes(write(path).read_bytes()[:999]), "a.h5: cannot be read.*truncated"),
        (lambda path: h5py.File(path, "w").close(), "a.h5: has no group `data`"),
        (lambda path: write(path, cameras=()), "a.h5: holds no camera images"),
        (lambda path: write(path, 0), "a.h5: holds no episodes"),
        (lambda path: write(path) and write(path.with_name("b.h5"), width=6), "b.h5: its cameras or actions"),
    ],
)
def test_what_is_no_data_set_is_refused(tmp_path, make, message):
    make(tmp_path / "a.h5")
    with pytest.raises(InputError, match=message):
        open_demonstrations(tmp_path)


@pytest.mark.parametrize(
    "cameras",
    [
        ("cam_high", "cam_left_wrist", "cam_a"),
        ("robot0_agentview_left_image", "robot0_agentview_right_image", "robot0_eye_in_hand_image"),
        ("image", "highres_image", "hand_image"),
        ("phone", "frontWrist", "goal_image", "front_depth"),
        ("camera_2", "camera_10"),
    ],
)
def test_the_scene_camera_is_preferred(tmp_path, cameras):
    path = write(tmp_path / "a.h5", cameras=cameras)
    assert open_demonstrations(path).cameras == (f"obs/{cameras[0]}",)
    assert len(open_demonstrations(path, cameras=["all"]).cameras) == sum("depth" not in name for name in cameras)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cameras": ["top"]}, r"--camera 'top' is not among the choices: obs/agentview_image \(5×6\)"),
        ({"action": ["pos"]}, r"--action 'pos' could be any of left/pos \(3\), right/pos \(3\)"),
        ({"state": ["qpos"]}, r"--state 'qpos' is not among the choices: actions \(7\), left/pos"),
    ],
)
def test_a_wrong_key_gets_the_choices(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        open_demonstrations(write(tmp_path / "a.h5", vectors=["left/pos", "right/pos"]), **options)
