"""New data is brought to a model's terms, whatever small things differ from the training data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heptad.shared import InputError
from heptad.snn.data import from_arrays, read_samples
from heptad.snn.data.speech import trimmed


def test_white_is_that_of_the_training_arrays():
    images = np.random.default_rng(0).integers(0, 200, (4, 1, 8, 8)).astype(np.float32)
    training = from_arrays(images)
    mean, std = images.mean(), images.std()
    for other in (images + 0.5, images / 300, images.astype(np.uint8)):
        found = from_arrays(other, encoding=training.encoding).batch(range(4))[0]
        np.testing.assert_allclose(found, (other - mean) / std, atol=1e-4)


def test_a_cochleas_polarities_stay_apart(tmp_path):
    np.savez(tmp_path / "a.npz", t_ms=[0, 1, 2], x=[0, 1, 1], p=[1, 0, 1])
    assert read_samples(tmp_path / "a.npz").batch([0]).tolist() == [[[0, 1, 1, 1]]]


def test_events_from_a_stated_sensor_are_rescaled(tmp_path):
    np.savez(tmp_path / "a.npz", t_ms=[0, 1], x=[0, 33], y=[0, 33], p=[0, 1])
    np.savez(tmp_path / "b.npz", t_ms=[0], x=[64], y=[79], p=[1])
    encoding = read_samples(tmp_path / "a.npz").encoding
    with pytest.raises(InputError, match="--sensor"):
        read_samples(tmp_path / "b.npz", encoding=encoding)
    frames = read_samples(tmp_path / "b.npz", encoding=encoding, sensor=128).batch([0])
    assert np.argwhere(frames[0, 0]).tolist() == [[1, 79 * 34 // 128, 17]]


@given(st.sampled_from([0, 1e-4, 1e-2]), st.floats(-0.1, 0.1), st.integers(2000, 9000), st.integers(2000, 9000))
def test_trimming_keeps_the_sound_and_little_else(noise, offset, before, after):
    tone = np.sin(np.arange(3000) * 0.7)
    wave = np.pad(tone, (before, after)) + offset + np.random.default_rng(0).normal(0, noise, before + 3000 + after)
    kept = trimmed(wave, 8000)
    assert 3000 <= len(kept) <= 3000 + 6 * 128
    assert (kept**2).sum() == pytest.approx((tone**2).sum(), rel=0.01)


@given(st.lists(st.sampled_from([0.0, 0.3, -1.0]), max_size=700))
def test_trimming_takes_any_waveform(values):
    kept = trimmed(np.array(values), 8000)
    assert len(kept) <= len(values) and np.isfinite(kept).all()
