"""Tables of points, as people and programs save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from heptad.sciml.frozen_pinn.points import read_points, write_points
from heptad.shared import InputError

COMSOL = "% Model:   a.mph\r\n% Description:   因变量 u\r\n"


@pytest.mark.parametrize(
    "text",
    [
        "t,x,u\n0.5,-1,2\n0.5,0.25,3\n",
        "\ufeffRun 7\r\n\r\nu;X (m);Time [s]\r\n2;-1;0,5\r\n3;0,25;0,5\r\n",
        "# t x u\n5e-1 -1 2\n0.5 2.5E-1 3\n",
        "# t,x,u\n0.5,-1,2\n0.5,0.25,3\n",
        "# t\tx\tu\n0.5\t-1\t2\n0.5\t0.25\t3\n",
        "   t      x    u\n  0.5  -1.00   2\n  0.5   0.25   3\n",
        "t,x,u\n# x is from the left\n0.5,-1,2\n0.5,0.25,3\n",
        "t,x,u\ns,m,1/s\n0.5,-1,2\n0.5,0.25,3\n",
        "t x u\n[s] [m] [K]\n0.5 -1 2\n0.5 0.25 3\n",
        "# t x u\n# ------\n0.5 -1 2\n0.5 0.25 3\n",
        ",t,x,u\n0,0.5,-1,2\n1,0.5,0.25,3\n",
        COMSOL + "% X        u (K) @ t=0.5\r\n-1         2   \r\n0.25       3   \r\n",
        COMSOL + "% X,u (K) @ t=0.5\r\n-1,2\r\n0.25,3\r\n",
    ],
)
def test_each_way_of_saving_reads_alike(tmp_path, text):
    (path := tmp_path / "points.txt").write_bytes(text.encode())
    values = read_points(path, ["t", "x"], ["u"]).values
    assert {name: column.tolist() for name, column in values.items()} == {"t": [0.5, 0.5], "x": [-1, 0.25], "u": [2, 3]}


def test_time_and_temperature_are_told_apart(tmp_path):
    (path := tmp_path / "a.csv").write_text("T (K),x,t\n300,0,1\n")
    assert read_points(path, ["t", "x"], ["T"]).values == {"T": 300, "x": 0, "t": 1}


def test_the_users_columns_come_back_as_they_were(tmp_path):
    (path := tmp_path / "a.csv").write_text("name;x;u;note\n=cmd();-0,5;1;\n007;1;2;a,b\n")
    write_points(
        tmp_path / "b.csv", read_points(path, ["x"], ["u"]), {"u": np.array([-0.25, 1]), "v": np.array([1j, 2])}
    )
    assert (tmp_path / "b.csv").read_text().splitlines() == [
        "name;x;u_given;note;u;v_real;v_imag",
        "'=cmd();-0,5;1;;-0,25;0,0;1,0",
        "007;1;2;a,b;1,0;2,0;0,0",
    ]


@given(st.lists(st.tuples(*[st.floats(-1e300, 1e300)] * 2), min_size=1), st.sampled_from([",", " ", "   ", "\t", ";"]))
def test_numbers_survive_reading_and_writing(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_text(
        "".join(f"{a}{delimiter}{b}\n" for a, b in [("t", "x"), *((f"{a:.17e}", f"{b:.17e}") for a, b in rows)])
    )
    table = read_points(path, ["t", "x"])
    write_points(path, table, {"u": -table.values["x"]})
    assert list(zip(*read_points(path, ["t", "x"], ["u"]).values.values(), strict=True)) == [
        (a, b, -b) for a, b in rows
    ]


@given(st.lists(st.sampled_from([*'tx%#,; \n\n"-1', "0.5", "u @ t=1", " (1)", "nan"])).map("".join))
def test_any_text_is_read_or_refused_by_name(tmp_path_factory, text):
    (path := tmp_path_factory.getbasetemp() / "noise.csv").write_text(text)
    try:
        assert np.isfinite(read_points(path, ["t", "x"], ["u"]).values["x"]).all()
    except InputError as error:
        assert str(error).startswith(str(path))


@pytest.mark.real_data
def test_a_comsol_export_with_a_column_per_time(data):
    path = data / "pde/pinnacle/burgers1d.dat"
    values, plain = read_points(path, ["t", "x"], ["u"]).values, np.loadtxt(path, comments="%", encoding="utf-8")
    assert values["u"].tolist() == plain[:, 1:].T.ravel().tolist()
    assert values["t"][::101] == pytest.approx(np.linspace(0, 1, 11))
    assert values["x"][101:202].tolist() == plain[:, 0].tolist()
