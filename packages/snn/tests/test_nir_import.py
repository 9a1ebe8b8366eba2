import h5py
import nir
import numpy as np
import pytest
import snntorch
import torch
from numpy.lib.stride_tricks import sliding_window_view
from snntorch.export_nir import export_to_nir

from heptad.shared import ComputationError, InputError
from heptad.snn.exchange import read_nir

ONE = np.ones(1)
PULSE = [1.0, 0, 0, 0, 0, 0]


@pytest.fixture
def write(tmp_path):
    """Write nodes as a chain whose names sort against its order, or with edges such as "input>a a>output"."""

    def write(nodes, edges=None, shape=(1,)):
        if edges is None:
            nodes = {str(10 - i): node for i, node in enumerate(nodes)}
            names = ["input", *nodes, "output"]
            edges = " ".join(f"{names[i]}>{names[i + 1]}" for i in reversed(range(len(nodes) + 1)))
        nir.write(tmp_path / "graph.nir", graph_of(nodes, edges, shape))
        return tmp_path / "graph.nir"

    return write


def graph_of(nodes, edges, shape=(1,)):
    ports = {"input": nir.Input(np.array(shape)), "output": nir.Output(np.array(shape))}
    return nir.NIRGraph(ports | nodes, [tuple(edge.split(">")) for edge in edges.split()], type_check=False)


def response(path, inputs, **options):
    return read_nir(path, **options).sequence(torch.tensor(inputs).view(-1, 1, 1)).flatten().tolist()


def times(factor):
    return nir.Linear(np.full((1, 1), factor))


def test_it_follows_the_edges_and_sums_what_meets(write):
    chain = write([nir.Affine(np.full((1, 1), 2.0), ONE), nir.Scale(3 * ONE), nir.Threshold(9 * ONE)])
    assert response(chain, [0.9, 1.0, 1.1]) == [0, 0, 1]
    nodes = {"a": times(2), "b": times(3), "c": times(5)}
    assert response(write(nodes, "input>c input>a a>b b>c c>output input>output"), [1.0]) == [36]


def test_a_cycle_carries_the_step_before_also_in_an_inner_graph(write):
    nodes, edges = {"sum": times(1), "back": times(0.5)}, "back>sum input>sum sum>back sum>output"
    halving = [0.5**t for t in range(6)]
    assert response(write(nodes, edges), PULSE) == halving
    assert response(write({"a": times(0.5)}, "input>a a>a a>output"), PULSE) == [value / 2 for value in halving]
    inner = graph_of({"deep": graph_of(nodes, edges)}, "input>deep deep>output")
    for outer in ("input>rnn rnn>output", "input>rnn.input rnn.output>output"):
        assert response(write({"rnn": inner}, outer), PULSE) == halving


@pytest.mark.filterwarnings("ignore:nirtorch:DeprecationWarning")
def test_a_recurrent_layer_from_snntorch_runs_as_it_does_there(tmp_path):
    torch.manual_seed(0)
    options = {"threshold": torch.ones(8), "init_hidden": True, "reset_mechanism": "zero", "reset_delay": False}
    neurons = snntorch.RLeaky(torch.full((8,), 0.9), linear_features=8, **options)
    network, x = torch.nn.Sequential(torch.nn.Linear(6, 8), neurons), 3 * torch.rand(20, 5, 6)
    nir.write(tmp_path / "a.nir", export_to_nir(network, x[0, :1], ignore_dims=[0]))
    neurons.reset_mem()
    expected = torch.stack([network(frame) for frame in x])
    assert expected.any() and torch.equal(read_nir(tmp_path / "a.nir", dt=1e-4).sequence(x), expected)


def test_delays_are_exact_also_in_a_cycle(write):
    looped = write({"a": times(1), "wait": nir.Delay(0.002 * ONE)}, "input>a a>wait wait>a a>output")
    assert response(looped, PULSE, dt=0.001) == [1, 0, 1, 0, 1, 0]
    graph = read_nir(write([nir.Delay(np.array([0, 0.3, 99]))], shape=(3,)), dt=0.1)
    x = torch.arange(1.0, 6).view(5, 1, 1).expand(5, 1, 3)
    assert graph.sequence(x)[:, 0].T.tolist() == [[1, 2, 3, 4, 5], [0, 0, 0, 1, 2], [0] * 5]


def test_integrators_follow_their_differential_equations(write):
    t = 1e-4 * np.arange(1, 601)
    leaky = nir.LI(tau=0.02 * ONE, r=3 * ONE, v_leak=-ONE)
    np.testing.assert_allclose(response(write([leaky]), [1.0] * 600, dt=1e-4), 2 - 3 * np.exp(-t / 0.02), atol=0.005)
    cuba = nir.CubaLI(tau_syn=0.01 * ONE, tau_mem=0.02 * ONE, r=3 * ONE, v_leak=-ONE, w_in=0.5)
    exact = -1 + 1.5 * (1 - 2 * np.exp(-t / 0.02) + np.exp(-t / 0.01))
    np.testing.assert_allclose(response(write([cuba]), [1.0] * 600, dt=1e-4), exact, atol=0.01)
    assert response(write([nir.I(2 * ONE)]), [1.0, 0, 3]) == [2, 2, 8]


def test_neurons_fire_above_the_threshold_and_reset_as_told(write):
    path = write([nir.IF(r=0.5 * ONE, v_threshold=ONE, v_reset=-0.5 * ONE)])
    assert (
        response(path, [2.0, 1.5, 1.5, 1.5, 0.5]) == response(path, [2.0, 1.5, 1.5, 1.5, 0.5], dt=9) == [0, 1, 0, 0, 1]
    )
    assert response(path, [2.0, 1.5, 1.5, 1.5, 0.5], reset="subtract") == [0, 1, 1, 1, 0]


def test_a_lif_fires_with_the_period_of_its_equation_and_needs_the_step(write):
    path = write([nir.LIF(tau=0.02 * ONE, r=2 * ONE, v_leak=0 * ONE, v_threshold=ONE)])
    for options in ({"dt": 1e-4}, {"dt": 0.5, "graph_dt": 1e-4}):
        periods = np.diff(np.flatnonzero(response(path, [1.0] * 500, **options)))
        assert periods.tolist() == [np.ceil(200 * np.log(2))] * 2
    for options, message in [({}, "pass --dt"), ({"dt": 0.5}, "shorter than the step"), ({"dt": -1}, "above 0")]:
        with pytest.raises(InputError, match=message):
            read_nir(path, **options)


def test_convolutions_and_pools_against_sums_written_out(write):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 4, 6)), rng.normal(size=(2, 1, 3, 3))
    conv = nir.Conv2d((4, 6), w, 1, "same", 1, 2, np.array([1.0, 2.0]))
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    maps = np.einsum("cyxij,cij->cyx", windows, w[:, 0]) + conv.bias[:, None, None]
    for pool, divisor in ((nir.SumPool2d, 1), (nir.AvgPool2d, 6)):
        nodes = [conv, pool(np.array([2, 3]), np.array([2, 3]), np.zeros(2)), nir.Flatten(np.array([2, 2, 2]), 1, 2)]
        got = read_nir(write(nodes, shape=x.shape)).sequence(torch.from_numpy(x)[None, None])[0, 0]
        np.testing.assert_allclose(got, maps.reshape(2, 2, 2, 2, 3).sum((2, 4)).reshape(2, 4) / divisor, atol=1e-5)
    line = nir.Conv1d(7, np.array([[[1.0, 10.0]]]), 2, 1, 3, 1, 0 * ONE)
    assert read_nir(write([line], shape=(1, 7)))(torch.arange(1.0, 8).view(1, 1, 7)).tolist() == [[30, 52, 74]]


def test_scores_leave_out_the_padding_and_frames_must_fit(write):
    graph = read_nir(write([nir.Affine(np.eye(6), np.ones(6))], shape=(6,)))
    x = torch.arange(4).view(4, 1, 1, 1).expand(4, 2, 2, 3)
    assert graph(x, torch.tensor([2, 4]))[:, 0].tolist() == [1.5, 2.5]
    with pytest.raises(InputError, match=r"takes frames of shape \(2, 3\)"):
        read_nir(write([], shape=(2, 3)))(x.transpose(2, 3))


def test_an_unstable_graph_is_an_error_and_never_nan(write):
    with pytest.raises(ComputationError):
        response(write({"a": times(1e20)}, "input>a a>a a>output"), PULSE)


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ({"a": times(1)}, "input>a a>b b>output", "names the node 'b'"),
        ({"a": times(1)}, "input>output a>output", "from the input to node 'a'"),
        ({"a": nir.Output(ONE)}, "input>output input>a", "2 Output nodes"),
        ({"a": times(np.nan)}, "input>a a>output", r"'a' \(Linear\): its weight must hold finite"),
        ({"a": nir.Linear(np.ones((1, 2)))}, "input>a a>output", "do not fit"),
        ({"a": nir.Scale(np.ones(2))}, "input>a a>output", "does not fit"),
        ({"a": nir.Linear(np.ones((2, 1)))}, "input>a a>output input>output", "is given the shape"),
        ({"input": nir.Input(np.array([1 << 20, 1 << 20]))}, "input>output", "a frame holds"),
    ],
)
def test_a_senseless_graph_is_refused_with_the_place(write, nodes, edges, message):
    with pytest.raises(InputError, match=f"graph.nir: .*{message}"):
        read_nir(write(nodes, edges))


@pytest.mark.parametrize(
    ("entry", "value", "message"),
    [
        ("node/nodes/10/type", "Izhikevich", r"\(Izhikevich\): this kind of node is not supported"),
        ("node/nodes/10/weight", None, "has no weight"),
        ("node/nodes/10/weight", {"shape": (1 << 20, 1 << 20), "dtype": "f4", "chunks": True}, "limit"),
        ("node/nodes/10/weight", h5py.ExternalLink("other.h5", "w"), "another file"),
        ("node/nodes/loop", h5py.SoftLink("/node"), "limit"),
        ("node/edges", 3, "damaged"),
        ("node/metadata/heptad", '{"format": 2}', "format 2"),
        ("node/metadata/heptad", "{", "damaged"),
        ("node", None, "holds no NIR graph"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(write, entry, value, message):
    path = write([times(1)])
    with h5py.File(path, "r+") as file:
        if entry in file:
            del file[entry]
        if isinstance(value, dict):
            file.create_dataset(entry, **value)
        elif value is not None:
            file[entry] = value
    with pytest.raises(InputError, match=message):
        read_nir(path)


def test_a_file_that_is_cut_short_or_absent_is_refused(write):
    path = write([times(1)])
    for content in (path.read_bytes()[:-100], b"", b"a,b\n"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a NIR file"):
            read_nir(path)
    with pytest.raises(InputError, match="cannot be read"):
        read_nir(path.with_name("absent.nir"))


@pytest.mark.real_data
def test_norses_neuron_fires_when_the_exact_solution_does(data):
    inputs = np.loadtxt(data / "snn/nir/lif_exact.csv", delimiter=",")[:, 0].tolist()
    assert np.flatnonzero(response(data / "snn/nir/lif_norse.nir", inputs, dt=1e-4)).tolist() == [460, 510, 710, 760]


@pytest.mark.real_data
@pytest.mark.parametrize(("reset", "right"), [(None, 93), ("subtract", 89)])
def test_the_network_from_sinabs_scores_as_published(data, reset, right):
    events = dict(np.load(data / "snn/nmnist/nmnist_1100.npz"))
    chosen = np.flatnonzero(events["sample_id"] > 60000)
    frames = np.zeros((34, 100, 2, 34, 34), np.uint8)
    for i, recording in enumerate(chosen):
        t, p, y, x = (events[key][slice(*events["offset"][recording : recording + 2])] for key in ("t_ms", *"pyx"))
        np.add.at(frames, (t // 10, i, p, y, x), 1)
    scores = read_nir(data / "snn/nir/cnn_sinabs.nir", reset=reset)(torch.from_numpy(frames[:30]))
    assert (scores.argmax(1).numpy() == events["label"][chosen]).sum() == right
