"""Tables of series as people save them, and their forecasts."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from heptad.neuro_eeg.mvpformer import forecast
from heptad.neuro_eeg.mvpformer.forecasting import problem as problems
from heptad.neuro_eeg.mvpformer.forecasting.series import read_series
from heptad.shared import InputError
from heptad.shared.cli import main


def table(path, stamps, header="date,x", cell="{}"):
    path.write_text("\n".join([header, *(f"{stamp}{header[4]}{cell.format(n)}" for n, stamp in enumerate(stamps))]))
    return path


def dates(start, step, form, count=31):
    return list(pd.date_range(start, periods=count, freq=step).strftime(form))


@pytest.mark.parametrize(
    "stamps",
    [
        dates("2020-01-31", "h", "%Y-%m-%d %H:%M:%S"),
        dates("2020-01-01", "D", "%d/%m/%Y"),
        dates("2020-01-01", "D", "%m/%d/%Y"),
        dates("2020-03-01", "D", "%d.%m.%Y", 10),
        dates("2020-01-01", "MS", "%d/%m/%Y"),
        dates("2020-01-01", "MS", "%m/%d/%Y"),
        dates("2020-01-05", "D", "%d/%m/%y"),
        dates("2020-01-31", "ME", "%Y-%m-%d"),
        dates("2020-01-01", "QS", "%Y-%m"),
        dates("1990-01-01", "YS", "%Y-%m-%d"),
        dates("2020-01-01", "MS", "%b %Y"),
        dates("2020-01-03", "B", "%Y-%m-%d"),
        dates("2020-01-05", "W", "%Y%m%d"),
        dates("2020-01-05", "250ms", "%Y-%m-%dT%H:%M:%S.%f"),
        dates("2020-01-05", "6h", "%Y-%m-%dT%H:%M:%SZ"),
        dates("2020-01-05 09:00", "30min", "%m/%d/%Y %I:%M %p", 60),
        [str(t) for t in pd.date_range("2020-10-24 20:00", periods=20, freq="h", tz="Europe/Zurich")],
        [f"{2000 + n // 4}Q{n % 4 + 1}" for n in range(15)],
        [str(1950 + n) for n in range(15)],
        [f"Q{n % 4 + 1} {2000 + n // 4}" for n in range(15)],
        [str(t) for t in pd.date_range("2020-03-20", periods=20, freq="D", tz="Europe/Zurich")],
        [str(t) for t in pd.date_range("2019-01-01", periods=20, freq="MS", tz="Europe/Zurich")],
        dates("2020-01-05", "2h", "%Y-%m-%d %I:%M %p"),
        dates("1990-01-01", "YS", "%d/%m/%Y"),
        dates("2020-06-15", "7D", "%G-W%V"),
        dates("2020-01-01", "MS", "%Y%m"),
        dates("2020-01-01", "h", "%Y%m%d%H"),
        [str(t.value // 10**9) for t in pd.date_range("2020-01-01", periods=20, freq="MS")],
        [str(t.value) for t in pd.date_range("2020-01-01", periods=20, freq="min")],
    ],
    ids=lambda stamps: stamps[1],
)
def test_the_forecast_goes_on_in_the_tables_own_calendar_and_format(stamps, tmp_path):
    series = read_series(table(tmp_path / "in.csv", stamps[:-3]))
    assert series.values[:, 0].tolist() == list(range(len(stamps) - 3))
    series.write(tmp_path / "out.csv", np.full((3, 1), -1.5))
    assert (tmp_path / "out.csv").read_text().splitlines() == ["date,x", *(f"{stamp},-1.5" for stamp in stamps[-3:])]


@settings(max_examples=25)
@given(st.permutations(range(24)), st.sampled_from([",.", ";,", "\t."]), st.sampled_from(["%d.%m.%Y", "%Y-%m-%d"]))
def test_rows_in_any_order_with_gaps_land_on_the_grid(tmp_path_factory, order, marks, form):
    stamps, path = dates("2021-02-17", "D", form, 24), tmp_path_factory.getbasetemp() / "series.csv"
    kept = [n for n in order if n not in set(order[:3]) - {0, 23}]
    rows = [marks[0].join(["site A", stamps[n], f"{n - 3.25}".replace(".", marks[1])]) for n in kept]
    path.write_bytes(
        "\r\n".join(["Export of 2021", "", marks[0].join(["place", "Day", "load"]), *rows]).encode("utf-8-sig")
    )
    series = read_series(path)
    np.testing.assert_array_equal(series.values[:, 0], [n - 3.25 if n in kept else np.nan for n in range(24)])
    assert any("that have no row" in text for text in series.notes)
    series.write(path, np.array([[-0.5]]))
    assert path.read_text().splitlines()[1].split(marks[0]) == [
        "site A",
        dates("2021-03-13", "D", form)[0],
        f"-0{marks[1]}5",
    ]


@settings(max_examples=60)
@given(st.text('0123456789/-.,;:\n" Qe', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, junk):
    (path := tmp_path_factory.getbasetemp() / "junk.csv").write_text(f"date,x\n{junk},1\n2020-01-02,2\n2020-01-03,3\n")
    try:
        assert np.nanmax(read_series(path).values) >= 1
    except InputError as error:
        assert "junk.csv" in str(error)


@pytest.mark.parametrize(
    ("text", "names", "last"),
    [
        ("1.5\n2.5\n3.5\n", ["1"], ["9"]),
        ("a,b\n1,5\n2,6\n3,7\n", ["a", "b"], ["9,9"]),
        (",a\n0,1\n1,2\n2,3\n", ["a"], ["3,9"]),
        ('"a","b"\n"1",5,1\n"2",6,1\n"3",7,2\n', ["a", "b"], ["4,9,9"]),
        (
            "Date;Time;=kW\n16/12/2006;23:00;4,2\n17/12/2006;00:00;5,3\n17/12/2006;01:00;6\n17/12/2006;02:00;\n",
            ["=kW"],
            ["17/12/2006;02:00;9"],
        ),
        ("id,a\n1,5\n2,6\n3,7\n", ["a"], ["4,9"]),
        ("id,timestamp,storeID,a\n1,60,007,5\n2,120,007,6\n3,180,007,7\n", ["a"], [",240,007,9"]),
        ("No,year,month,a\n1,2020,10,5\n2,2020,11,6\n3,2020,12,7\n", ["a"], [",2021,1,9"]),
        ("Year,Quarter,a\n2020,2,5\n2020,3,6\n2020,4,7\n", ["a"], ["2021,1,9"]),
        ("Date,Hour,a\n2020-01-31,22,5\n2020-01-31,23,6\n2020-01-31,24,7\n", ["a"], ["2020-02-01,1,9"]),
        ('t,a,b\n,USD,share\n1,"$1,200",5%\n2,.,6%\n3,$7,7%\n', ["a", "b"], ["4,9,900%"]),
    ],
)
def test_tables_without_dates_or_headings_and_with_a_column_for_the_hour(text, names, last, tmp_path):
    (path := tmp_path / "in.csv").write_text(text)
    series = read_series(path)
    series.write(path, np.full((1, len(names)), 9.0))
    assert (series.names, len(series.values), path.read_text().splitlines()[-1:]) == (names, 3, last)
    assert ";=" not in path.read_text()


@pytest.mark.parametrize(
    ("stamps", "problem"),
    [
        (dates("2020-03-04", "h", "%d/%m/%Y %H:%M", 9), "--day-first or --month-first"),
        ([*dates("2020-01-01", "D", "%Y-%m-%d", 5), "2020-02-30"], "line 7.*not a date like the others"),
        (dates("2020-01-01", "D", "%Y-%m-%d", 5) * 2, "line 7.*repeat a time"),
        ([*dates("2020-01-01", "D", "%Y-%m-%d", 5), "2202-01-06"], "line 7.*longest gap"),
        ([*dates("2020-01-01", "h", "%Y-%m-%d %H:%M", 5), "2020-01-01 04:30"], "line 7.*no whole number"),
    ],
)
def test_times_that_make_no_series_are_named(stamps, problem, tmp_path):
    with pytest.raises(InputError, match=problem):
        read_series(table(tmp_path / "in.csv", stamps))


def test_a_long_table_gives_a_series_for_each_key_and_comes_back_long(tmp_path):
    rows = [f"{site},{2000 + n},{n % 2},{size + n}" for site, size in (("Oslo", 0), ("Bern", 10)) for n in range(6)]
    (path := tmp_path / "in.csv").write_text("\n".join(["site,year,sale,y", *rows[:-1], rows[-1].upper()]))
    series = read_series(path)
    assert series.names == ["Oslo sale", "Oslo y", "Bern sale", "Bern y"]
    assert series.values[:, 3].tolist() == list(range(10, 16))
    series.write(path, np.array([[0, 6.5, 1, 123456789012]]))
    assert path.read_text().splitlines()[1:] == ["Oslo,2006,0,6.5", "Bern,2006,1,123456789012"]
    path.write_text("site,2001,2002,2003,2004\na,1,2,3,4\nb,2,3,4,5\n")
    with pytest.raises(InputError, match="Transpose"):
        read_series(path)


def test_the_forecast_follows_the_last_row_of_a_slow_clock_and_uneven_rows_can_be_taken_in_order(tmp_path):
    stamps = pd.Timestamp("2020-01-01") + pd.to_timedelta((60.4 * np.arange(301)).round(), "s")
    series = read_series(table(tmp_path / "in.csv", stamps))
    assert series.grid.written(np.array([301])) == [str(stamps[-1] + pd.Timedelta(60, "s"))]
    assert len(read_series(table(tmp_path / "in.csv", stamps[[0, 1, 2, 300]]), time="none").values) == 4


def test_constant_columns_do_not_thin_the_errors_and_the_shortest_table_is_forecast():
    noise = np.random.default_rng(0).standard_normal((14, 1))
    alone, beside = (forecast(x, 1, updates=1) for x in (noise, np.c_[noise, np.ones((14, 3))]))
    assert beside.ridge_mse == pytest.approx(alone.ridge_mse)
    with pytest.raises(InputError, match="any forecast needs 14"):
        forecast(noise[1:], 1)


def test_ridge_is_scikit_learns_and_no_input_sees_its_target(monkeypatch):
    values = np.random.default_rng(0).standard_normal((200, 2)).cumsum(0)
    monkeypatch.setattr(problems, "ALPHAS", [3.0])
    problem = problems.Problem.of(values, 150, 12, 4)
    starts = problem.starts(0, 150)
    x, y = problem.inputs(starts).reshape(-1, 12), problem.targets(starts)[0].reshape(-1, 4)
    mean = x.mean(1, keepdims=True)
    expected = Ridge(3.0, fit_intercept=False).fit(x - mean, y - mean).predict(x - mean) + mean
    np.testing.assert_allclose(problems.fit_ridge(problem, starts)(x[None])[0], expected, atol=1e-4)
    assert (starts[-1] + 4, problem.starts(150, 200)[0]) == (150, 150)
    values[165:170], other = np.nan, values.copy()
    other[165:170], other[170:] = np.nan, 99
    inputs = [problems.Problem.of(each, 150, 12, 4).inputs(np.array([170])) for each in (values, other)]
    np.testing.assert_array_equal(*inputs)


def test_the_command_forecasts_a_rhythm_in_its_own_units(tmp_path, capsys):
    steps = np.arange(424)
    frame = pd.DataFrame(
        {"load": 500 + 80 * np.sin(steps * np.pi / 12), "heat": np.cos(steps * np.pi / 6), "flat": 7.0}
    )
    frame.index = pd.date_range("2022-05-01", periods=424, freq="h", name="when")
    frame[:400].drop(frame.index[100:103]).to_csv(source := tmp_path / "in.csv")
    out = "--out", str(tmp_path / "out.csv"), "--plot", str(tmp_path / "out.png")
    assert main(["mvp", "forecast", str(source), "--horizon", "24", "--updates", "100", *out, "--json"]) == 0
    record, found = (
        json.loads(capsys.readouterr().out),
        pd.read_csv(tmp_path / "out.csv", index_col=0, parse_dates=True),
    )
    assert max(record["validation_mse"], record["ridge_mse"]) < 0.02
    assert (found.index.tolist(), found.index.name, list(found)) == (frame.index[400:].tolist(), "when", list(frame))
    assert ((found - frame[400:]).abs().max() <= [12, 0.15, 0]).all()
    with pytest.raises(InputError, match="smaller --horizon"):
        forecast(frame, 200)
    assert forecast(pd.DataFrame(np.tile(frame["heat"], (40, 1)).T), 3, updates=2).values.shape == (3, 40)
