"""RLDS files, written here byte by byte."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from heptad.robotics.demonstrations import open_demonstrations, protobuf
from heptad.robotics.demonstrations.tfrecords import records
from heptad.shared.errors import InputError


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def feature(values, packed=True):
    if isinstance(values, list):
        return field(1, b"".join(field(1, item) for item in values))
    floats = values.dtype.kind == "f"
    parts = [struct.pack("<f", v) if floats else varint(int(v)) for v in values.ravel()]
    tag = b"\x0d" if floats else b"\x08"
    return field(2 if floats else 3, field(1, b"".join(parts)) if packed else b"".join(tag + part for part in parts))


def example(features, packed=True):
    return field(
        1, b"".join(field(1, field(1, k.encode()) + field(2, feature(v, packed))) for k, v in features.items())
    )


def checksum(content):
    """CRC-32C from its definition, masked as TFRecord does."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(content):
    length = struct.pack("<Q", len(content))
    return length + checksum(length) + content + checksum(content)


def tensor(dtype, *shape, encoding="none", kind="tensor"):
    return {
        kind: {"shape": {"dimensions": list(map(str, shape))} if shape else {}, "dtype": dtype, "encoding": encoding}
    }


def nested(leaves):
    groups = {}
    for key, leaf in leaves.items():
        head, _, rest = key.partition("/")
        groups[head] = groups.get(head, {}) | {rest: leaf}
    features = {head: parts[""] if "" in parts else nested(parts) for head, parts in groups.items()}
    if "steps" in features:
        features["steps"] = {"sequence": {"feature": features["steps"], "length": "-1"}}
    return {"featuresDict": {"features": features}}


def pixels(seed, steps=3):
    return np.random.default_rng(seed).integers(0, 256, (steps, 5, 6, 3), np.uint8)


def encoded(frame, kind="PNG"):
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, kind)
    return stream.getvalue()


def write(root, leaves, splits):
    """`splits` gives each split's shards, and each shard's episodes."""
    root.mkdir(parents=True, exist_ok=True)
    (root / "features.json").write_text(json.dumps(nested(leaves)))
    listed = [{"name": name, "shardLengths": [str(len(s)) for s in shards]} for name, shards in splits.items()]
    (root / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": listed}))
    for name, shards in splits.items():
        for number, shard in enumerate(shards):
            path = root / f"toy-{name}.tfrecord-{number:05d}-of-{len(shards):05d}"
            path.write_bytes(b"".join(framed(example(episode)) for episode in shard))
    return root


LEAVES = {
    "steps/action/world_vector": tensor("float64", 3),
    "steps/action/gripper": tensor("int32"),
    "steps/observation/hand_image": tensor("uint8", 5, 6, 3, kind="image"),
    "steps/observation/image": tensor("uint8", -1, -1, 3, kind="image"),
    "steps/observation/depth": tensor("float32", 5, 6, 1, kind="image"),
    "steps/observation/state": tensor("float64", 2, encoding="zlib"),
    "steps/observation/natural_language_instruction": tensor("string"),
    "steps/is_first": tensor("bool"),
}


def episode(seed, steps=3):
    return {
        "steps/action/world_vector": np.arange(3.0 * steps) + seed,
        "steps/action/gripper": np.full(steps, -seed),
        "steps/observation/hand_image": [encoded(np.full((5, 6, 3), 90, np.uint8), "JPEG")] * steps,
        "steps/observation/image": [encoded(frame) for frame in pixels(seed, steps)],
        "steps/observation/state": [zlib.compress(np.array([seed, step + 0.5]).tobytes()) for step in range(steps)],
        "steps/observation/natural_language_instruction": [b"", *[f"task {seed} é".encode()] * steps][:steps],
        "steps/is_first": np.arange(steps) == 0,
    }


@pytest.fixture
def toy(tmp_path):
    splits = {"test": [[episode(3)]], "train": [[episode(0), episode(9, 0), episode(1, 4)], [], [episode(2, 2)]]}
    return write(tmp_path / "toy" / "0.10.0", LEAVES, splits)


ACTION = ["world_vector", "steps/action/gripper"]
FIRST = "toy-train.tfrecord-00000-of-00003"


def test_shards_and_splits_are_read_from_a_folder_above(toy):
    write(toy.parent / "0.9.0", LEAVES, {"train": [[episode(7)]]})
    found = open_demonstrations(toy.parent.parent, action=ACTION, cameras=["all"])
    assert (found.format, found.fps, found.lengths) == ("RLDS", None, [3, 4, 2, 3])
    assert found.all_cameras == {"observation/hand_image": (5, 6), "observation/image": (5, 6)}
    assert set(found.files) == set(toy.iterdir())
    notes = " ".join(found.warnings)
    assert "train at 0 to 2, test at 3 to 3" in notes and "record 1" in notes and "0.9.0, 0.10.0" in notes
    for seed, read in zip([3, 1, 0, 2], found.episodes([3, 1, 0, 2]), strict=True):
        assert np.array_equal(read.images["observation/image"], pixels(seed, len(read)))
        assert np.abs(read.images["observation/hand_image"] - 90.0).max() <= 1
        assert read.actions[1].tolist() == [seed + 3, seed + 4, seed + 5, -seed]
        assert (read.state[1].tolist(), read.instruction) == ([seed, 1.5], f"task {seed} é")


def test_an_action_in_parts_must_be_chosen(toy):
    with pytest.raises(InputError, match=r"--action.*action/gripper \(1\), action/world_vector \(3\)"):
        open_demonstrations(toy)
    found = open_demonstrations(toy, action="action")
    assert (found.action_keys, found.cameras) == (("action/gripper", "action/world_vector"), ("observation/image",))


def test_part_of_a_download_is_read_and_the_rest_named(toy):
    assert open_demonstrations(toy / FIRST, action=ACTION).lengths == [3, 4]
    (toy / FIRST).unlink()
    found = open_demonstrations(toy, action=ACTION)
    assert found.lengths == [2, 3] and FIRST in found.warnings[0]
    (toy / "dataset_info.json").unlink()
    assert open_demonstrations(toy, action=ACTION).lengths == [2, 3]
    for shard in toy.glob("toy-*"):
        shard.unlink()
    with pytest.raises(InputError, match=r"holds no \.tfrecord"):
        open_demonstrations(toy)


@pytest.mark.parametrize(
    ("leaf", "store"),
    [
        (tensor("uint8", 5, 6, 3), lambda frames: frames),
        (tensor("uint8", 5, 6, 3, encoding="bytes"), lambda frames: [f.tobytes() for f in frames]),
        (tensor("uint8", 5, 6, 3, encoding="zlib"), lambda frames: [zlib.compress(f.tobytes()) for f in frames]),
        (tensor("float32", 3, 5, 6), lambda frames: frames.transpose(0, 3, 1, 2) / 255),
        (tensor("string"), lambda frames: [encoded(f) for f in frames]),
    ],
)
def test_every_encoding_of_an_image_gives_the_same_pixels(tmp_path, leaf, store):
    leaves = {"steps/rgb": leaf, "steps/action": tensor("float64", 2, encoding="bytes")}
    values = {"steps/rgb": store(pixels(0)), "steps/action": [np.array([0.25, i]).tobytes() for i in range(3)]}
    read = next(open_demonstrations(write(tmp_path, leaves, {"train": [[values]]})).episodes())
    assert np.array_equal(read.images["rgb"], pixels(0))
    assert (read.actions.tolist(), read.instruction, read.state) == ([[0.25, i] for i in range(3)], "", None)


@pytest.mark.parametrize(
    ("key", "leaf", "value"),
    [
        ("steps/language_instruction", {"text": {}}, [b"push it"] * 3),
        ("episode_metadata/language_instruction", {"text": {}}, [b"push it"]),
        ("steps/observation/instruction", tensor("int32", 9), np.array([list(b"push it\0\0")] * 3)),
    ],
)
def test_instructions_are_found_under_their_usual_keys(tmp_path, key, leaf, value):
    values = episode(0) | {key: value, "steps/observation/natural_language_instruction": [b""] * 3}
    write(tmp_path, LEAVES | {key: leaf}, {"train": [[values]]})
    assert open_demonstrations(tmp_path, action=ACTION).instructions == ["push it"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-30], r"00003, record 2 \(at byte [\d,]+\): is truncated"),
        (lambda content: content[:99] + b"\xff\xfe" + content[101:], r"00003, record 0 .*checksum of its content"),
        (lambda content: framed(example(episode(0))), r"00003: is truncated: it holds 1 records; .* says 3"),
        (lambda content: framed(b"\x0a\x7f"), r"00003, record 0: cannot be read: a field runs past"),
        (lambda content: (n := struct.pack("<Q", 1 << 40)) + checksum(n), r"record 0 .*more than the limit"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", r"00003: is a Git LFS pointer"),
    ],
)
def test_opening_names_a_damaged_record(toy, damage, message):
    (toy / FIRST).write_bytes(damage((toy / FIRST).read_bytes()))
    with pytest.raises(InputError, match=message):
        open_demonstrations(toy, action=ACTION)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("action/world_vector", np.array([0, 0, 0, 0, np.inf, 0, 0, 0, 0]), "vector is not finite at frame 1, dim"),
        ("action/world_vector", np.zeros(6), "vector has 2 steps, but is_first has 3"),
        ("action/world_vector", np.zeros(7), "7 values do not make steps of 3"),
        ("observation/state", [zlib.compress(bytes(10**6))] * 3, "step 0 is not of the 16 bytes"),
        ("observation/image", [encoded(pixels(0)[0]), b"", b""], "image, step 1: is empty"),
        ("observation/image", [encoded(pixels(0)[0, :rows]) for rows in (5, 5, 2)], "changes its size at frame 2"),
    ],
)
def test_reading_names_a_bad_value(tmp_path, key, value, message):
    write(tmp_path, LEAVES, {"train": [[episode(0), episode(1) | {f"steps/{key}": value}]]})
    with pytest.raises(InputError, match=f"record 1.*{message}"):
        list(open_demonstrations(tmp_path, action=ACTION).episodes())


lists = st.one_of(
    st.lists(st.binary(max_size=200), max_size=4),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=9).map(lambda values: np.array(values, np.int64)),
    st.lists(st.floats(width=32, allow_nan=False), max_size=9).map(lambda values: np.array(values, np.float32)),
)


@given(st.dictionaries(st.text(max_size=6), lists, max_size=4), st.booleans())
def test_any_example_reads_back(features, packed):
    parsed = protobuf.parse_example(field(7, b"a later addition") + example(features, packed))
    assert parsed.keys() == features.keys()
    for key, values in features.items():
        read = map(bytes, parsed[key].items()) if isinstance(values, list) else parsed[key].numbers()
        assert list(read) == list(values) and parsed[key].count() == len(values)


def test_integers_may_straddle_blocks(monkeypatch):
    monkeypatch.setattr(protobuf, "_BLOCK", 11)
    values = np.array([(-3) ** power for power in range(39)])
    assert np.array_equal(protobuf.parse_example(example({"x": values}))["x"].numbers(), values)


@given(st.integers(0, 70), st.integers(0, 5), st.binary(max_size=12))
def test_a_mangled_example_raises_only_value_errors(start, cut, noise):
    content = example({"a": np.arange(-2, 3), "b": [b"one", b"two"], "c": np.ones(2)})
    try:
        for value in protobuf.parse_example(content[:start] + noise + content[start + cut :]).values():
            assert value.count() == len(list(value.items()) if value.kind == protobuf.BYTES else value.numbers())
    except ValueError:
        pass


@given(st.lists(st.binary(max_size=30), min_size=1, max_size=4), st.integers(0, 10**4), st.integers(1, 255))
def test_records_read_back_and_no_changed_byte_or_cut_goes_unseen(tmp_path_factory, contents, place, flip):
    path, whole = tmp_path_factory.getbasetemp() / "records", b"".join(map(framed, contents))
    path.write_bytes(whole)
    offsets, read = zip(*records(path), strict=True)
    assert list(read) == contents
    place %= len(whole)
    number = sum(offset <= place for offset in offsets) - 1
    path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
    with pytest.raises(InputError, match=f"record {number} .* is corrupt"):
        list(records(path))
    if place not in offsets:
        path.write_bytes(whole[:place])
        with pytest.raises(InputError, match=f"record {number} .* is truncated"):
            list(records(path))


@pytest.mark.real_data
def test_bridge(data):
    found = open_demonstrations(data / "robot/bridge_rlds")
    assert (found.lengths, found.action_dim, found.state_dim, found.warnings) == ([10] * 25, 7, 7, [])
    assert found.cameras == ("observation/image_0",) and len(set(found.instructions)) == 4
    episodes = list(found.episodes())
    assert all(read.images["observation/image_0"].std() > 20 for read in episodes)
    # Bridge's action is the change of position, which holds only if both keys are cut into steps rightly.
    moved = np.concatenate([np.diff(read.state[:, :3], axis=0) for read in episodes])
    asked = np.concatenate([read.actions[:-1, :3] for read in episodes])
    assert np.corrcoef(moved.ravel(), asked.ravel())[0, 1] > 0.7
