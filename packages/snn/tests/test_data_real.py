"""The known answers of real files."""

import numpy as np
import pytest

from heptad.shared.errors import InputError
from heptad.snn.data import read_samples, read_splits

pytestmark = pytest.mark.real_data


@pytest.mark.parametrize(
    ("name", "shape", "steps", "total", "on"),
    [
        ("nmnist/bin/7/60001.bin", (2, 34, 34), 31, 3330, 1718),
        ("events/dvs128_1.bs2", (2, 128, 128), 145, 63_471, 32_164),
        ("events/dvs128_2.bs2", (2, 128, 128), 145, 84_260, 43_472),
        ("events/sample.aedat4", (2, 240, 320), 59, 111_954, 55_023),
    ],
)
def test_cameras(data, name, shape, steps, total, on):
    frames = read_samples(data / "snn" / name).batch([0])[:, 0]
    assert (frames.shape, frames.sum(), frames[:, 1].sum()) == ((steps, *shape), total, on)
    assert read_samples(data / "snn" / name, size=20).batch([0]).sum() == total


def test_cochlea(data):
    samples = read_samples(data / "snn/events/sound_mono_32ch_ONOFF_addr2b_ts02.aedat", time_unit=2e-7)
    frames = samples.batch([0])
    assert frames.shape == ((6_296_705 - 573_010) // 50_000 + 1, 1, 64) and frames.sum() == 49_864


def test_nmnist_in_microseconds_and_in_milliseconds_gives_the_same_frames(data):
    packed = read_samples(data / "snn/nmnist/nmnist_1100.npz")
    files = read_samples(data / "snn/nmnist/bin", encoding=packed.encoding, classes=packed.classes)
    numbers = np.load(data / "snn/nmnist/nmnist_1100.npz")["sample_id"].tolist()
    same = packed.take([numbers.index(int(name[2:7])) for name in files.names])
    np.testing.assert_array_equal(same.batch(slice(None)), files.batch(slice(None)))
    np.testing.assert_array_equal(same.labels, files.labels)
    assert sum(packed.batch(slice(i, i + 100)).sum() for i in range(0, 1100, 100)) == 4_518_827


def test_spoken_digits(data):
    train, test = read_splits(data / "snn/fsdd", steps=80).values()
    assert (len(train), len(test)) == (2400, 300)
    assert train.batch(slice(None)).mean() == pytest.approx(0.105, abs=0.002)
    files = read_samples(data / "snn/fsdd/wav", encoding=train.encoding, labels="name")
    same = test.take([test.names.index(name) for name in files.names])
    np.testing.assert_array_equal(same.batch(slice(None)), files.batch(slice(None)))
    np.testing.assert_array_equal(same.labels, files.labels)


def test_mnist(data):
    train, test = read_splits(data / "snn/mnist").values()
    np.testing.assert_array_equal(train.labels, np.arange(5000) // 500)
    assert len(test) == 10_000 and test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert train.encoding.mean + train.encoding.std == pytest.approx((0.131, 0.308), abs=0.002)


def test_cifar_in_its_archive(data):
    test = read_samples(data / "snn/cifar10", split="test")
    assert test.encoding.shape == (3, 32, 32) and test.names[0] == "test/airplane/0000.jpg"
    assert np.bincount(test.labels).tolist() == [200] * 10


@pytest.mark.parametrize("name", ["", "nmnist", "events", "mnist/t10k-labels-idx1-ubyte.gz"])
def test_mixtures_say_what_to_pass(data, name):
    with pytest.raises(InputError, match="; pass "):
        read_samples(data / "snn" / name)
