from datetime import UTC, datetime

import numpy as np
import pytest
from pynwb import NWBHDF5IO, NWBFile, TimeSeries
from pynwb.epoch import TimeIntervals

from heptad.interp_dynamics.input_dsa import read_recording
from heptad.shared.errors import InputError


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """Two trials, from 1 to 1.4 s and from 2 to 2.3 s. The second has no cue."""
    file = NWBFile(
        session_description="synthetic", identifier="synthetic", session_start_time=datetime(2020, 1, 1, tzinfo=UTC)
    )
    file.add_unit(id=7, spike_times=[0.5, 1.0, 1.05, 1.1, 1.39, 1.4, 2.2], obs_intervals=[[0.0, 3.0]])
    file.add_unit(id=9, spike_times=[1.25, 2.0], obs_intervals=[[0.0, 2.2]])
    for name in ("cue_time", "contrast", "side"):
        file.add_trial_column(name=name, description=name)
    file.add_trial_column("clicks", "clicks", index=True)
    file.add_trial(1.0, 1.4, cue_time=1.2, contrast=0.5, side="left", clicks=[1.01, 1.02, 1.3])
    file.add_trial(2.0, 2.3, cue_time=np.nan, contrast=1.0, side="right", clicks=[2.15])
    file.add_stimulus(TimeSeries(name="ramp", data=np.arange(60), unit="V", conversion=0.5, rate=20.0))
    file.add_acquisition(
        TimeSeries(name="place", data=np.arange(30.0).reshape(15, 2), unit="m", timestamps=np.arange(15) / 5)
    )
    light = TimeIntervals(name="light", description="light")
    light.add_interval(1.05, 1.2)
    file.add_time_intervals(light)
    path = tmp_path_factory.mktemp("nwb") / "session.nwb"
    with NWBHDF5IO(str(path), "w") as stream:
        stream.write(file)
    return path


def test_spikes_are_counted_in_trials_and_unobserved_bins_are_missing(session):
    found = read_recording(session, bin=0.1)
    assert (found.output_names, found.interval) == (("7", "9"), 0.1)
    np.testing.assert_array_equal(found.outputs[0].T, [[2, 1, 0, 1], [0, 0, 1, 0]])
    np.testing.assert_array_equal(found.outputs[1].T, [[0, 0, 1], [1, 0, np.nan]])


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("clicks", [2, 0, 0, 1, 0, 1, 0]),
        ("cue_time", [0, 0, 1, 0, 0, 0, 0]),
        ("contrast", [0.5] * 4 + [1] * 3),
        ("side", [0] * 4 + [1] * 3),
        ("ramp", [10.25, 11.25, 12.25, 13.25, 20.25, 21.25, 22.25]),
        ("place", [10, 10, 12, 12, 20, 20, 22]),
        ("light", [0.5, 1, 0, 0, 0, 0, 0]),
    ],
)
def test_each_kind_of_input(session, name, wanted):
    np.testing.assert_allclose(np.vstack(read_recording(session, bin=0.1, inputs=name).inputs)[:, 0], wanted)


def test_trials_align_to_an_event_and_those_without_it_are_left_out(session):
    found = read_recording(session, bin=0.1, align="cue_time", span=(-0.1, 0.3), outputs="7", inputs="cue_time")
    np.testing.assert_array_equal(found.outputs, [[[1], [0], [1], [1]]])
    np.testing.assert_array_equal(found.inputs, [[[0], [1], [0], [0]]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "sound"}, "no input 'sound'.*'clicks'"),
        ({"align": "go"}, "no column of times 'go'.*'cue_time'"),
        ({"bin": 20}, "in seconds"),
        ({"bin": 1e-12}, "above the limit"),
        ({"bin": -1}, "positive"),
    ],
)
def test_what_the_file_lacks_gets_a_message(session, options, message):
    with pytest.raises(InputError, match=message):
        read_recording(session, **options)


def test_another_kind_of_file_is_refused(tmp_path):
    (tmp_path / "a.nwb").write_text("time,u,y")
    with pytest.raises(InputError, match="cannot be read as NWB"):
        read_recording(tmp_path / "a.nwb")


@pytest.mark.real_data
def test_a_real_file_without_inputs_is_read_and_says_so(data, run):
    path = data / "interp/nwb/A8604-211122.nwb"
    found = read_recording(path, bin=0.1)
    assert found.output_names == ("6", "191", "206")
    # The last bin of the epoch is not whole.
    np.testing.assert_allclose(found.outputs[0].sum(0), [11_020, 4690, 5644], atol=2)
    assert "has no inputs" in run("dsa", "fit", path, status=2)
    assert run("dsa", "fit", path, "--method", "dmd", "--bin", 0.1, "--json")["steps"] == 10_875
