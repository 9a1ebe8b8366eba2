"""From scans to a model, to a nowcast, and to its scores. All rain here is synthetic, unless a test says otherwise."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
import typer
import xarray as xr
from PIL import Image

from heptad.sciml import flowcast as package
from heptad.sciml.flowcast import corpus, load_model, predict, rivals, steps, train, verify
from heptad.sciml.flowcast.archive import Crops, Series, coded
from heptad.sciml.flowcast.cli import app
from heptad.sciml.flowcast.design import Design
from heptad.sciml.flowcast.grids import Grid, place
from heptad.sciml.flowcast.synthetic import storms
from heptad.sciml.radar.arrays import as_rain
from heptad.shared import InputError
from heptad.shared.extras import install_command

TINY = {"past": 3, "future": 3, "crop": 32, "coder_widths": (12,), "widths": (16, 16), "attention_from": 2}
TINY |= {"coder_batch_size": 4, "batch_size": 4, "bfloat16": False, "device": "cpu"}
TINY |= {"learning_rate": 0.01, "coder_learning_rate": 0.01}


@pytest.fixture(autouse=True, scope="module")
def quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(steps, "CASES", 2)
        patch.setattr(steps, "FRAMES", 8)
        yield


def scans(values, minutes=5, km=2.0):
    offsets = np.arange(len(values)) * minutes if np.isscalar(minutes) else np.array(minutes)
    times = np.datetime64("2024-05-01T12:00") + (60 * offsets).astype("timedelta64[s]")
    return as_rain(xr.DataArray(values, {"time": times}, ("time", "y", "x"), attrs={"units": "mm/h"}), pixel_km=km)


def saved(rain, path):
    rain.drop_attrs(deep=False).assign_attrs(units="mm/h").to_netcdf(path, engine="h5netcdf")
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory, quick):
    out, events = tmp_path_factory.mktemp("flowcast") / "model", [storms(12, 48, seed) for seed in range(4)]
    train([*events, scans(np.zeros((12, 48, 48)))], validation=storms(8, 32, 4), updates=200, out=out, **TINY)
    return out


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder, "cpu")


@pytest.fixture(scope="module")
def rain():
    return storms(12, 64, 9)


def test_a_trained_model_beats_persistence_and_extrapolation(model, rain):
    result = verify(model, rain, every=15, with_steps=False)
    scores = result.scores
    assert (result.cases, result.leads, result.notes) == (3, (5, 10, 15), ())
    assert scores["flowcast"]["crps"] < scores["extrapolation"]["crps"] < scores["persistence"]["crps"]
    assert scores["flowcast"]["csi"][1] > scores["persistence"]["csi"][1]
    assert "trained on some of these" in verify(model, storms(12, 48, 0), with_steps=False).notes[0]


def test_members_take_both_ways_where_the_truth_does():
    def fork(way):
        centres = 16 + way * np.array([0, 0, 10])[:, None, None]
        return scans(8 * np.exp(-((np.arange(32) - centres) ** 2 + (np.arange(32)[:, None] - 16) ** 2) / 14))

    settings = TINY | {"past": 2, "future": 1, "guide": False, "gain": 0.0, "drift": 0.0, "batch_size": 8}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("heptad.sciml.flowcast.archive._turned", lambda frames, rng: frames)
        trained = train([fork(-1), fork(1)], validation=fork(1), updates=300, coder_updates=100, **settings)
    drawn = predict(trained, fork(1)[:2], members=20)["rain_rate"].values[:, 0].sum(1)
    left = drawn[:, :16].sum(1) / drawn.sum(1)
    assert (left > 0.8).sum() >= 4 and (left < 0.2).sum() >= 4 and (abs(left - 0.5) < 0.3).sum() <= 5


def test_a_member_depends_on_the_seed_and_its_number_alone(model, rain):
    few, many, other = (predict(model, rain, members=m, seed=s)["rain_rate"] for m, s in ((2, 0), (5, 0), (2, 1)))
    assert abs(few.values - many.values[:2]).mean() < 1e-4
    assert min(abs(few - other).mean(), abs(few[0] - few[1]).mean()) > 0.01


def test_a_dry_past_stays_nearly_dry_and_still_rain_stays(model, rain):
    assert predict(model, rain * 0, unit="mm/h")["rain_rate"].mean() < 0.03
    still = predict(model, scans(rain.values[[0, 0, 0]]))["rain_rate"].mean("member").values
    assert np.corrcoef(still[-1].ravel(), rain.values[0].ravel())[0, 1] > 0.7


@pytest.mark.parametrize("shape", [(1, 1), (37, 61), (20, 300)])
def test_any_size_comes_back_at_its_own(model, rain, shape):
    values = predict(model, scans(np.tile(rain, 5)[:, : shape[0], : shape[1]]), members=1, steps=2)["rain_rate"].values
    assert values.shape == (1, 3, *shape) and (values >= 0).all()


def test_only_what_no_recent_scan_covers_has_no_forecast(model, rain):
    values = rain.values.copy()
    values[:, :, 41:], values[-1, :9] = np.nan, np.nan
    nowcast = predict(model, scans(values), members=2)
    for variable in nowcast.data_vars.values():
        assert variable[..., 41:].isnull().all() and variable[..., :41].notnull().all()


def test_an_outage_in_the_latest_scan_is_not_forecast_as_dry(model, rain):
    whole, broken = (
        predict(model, part, members=4)
        for part in (rain, rain.where(rain.time < rain.time[-1], rain.where(rain.x < rain.x[8])))
    )
    assert "The latest scan lacks 8" in broken.attrs["notes"][-1]
    means = [nowcast["rain_rate"][:, 0].mean("member").values.ravel() for nowcast in (whole, broken)]
    assert np.corrcoef(means)[0, 1] > 0.7 and means[1].mean() > 0.6 * means[0].mean()


def test_an_archive_that_is_read_in_pieces_gives_what_it_gives_whole(model, rain, tmp_path, monkeypatch):
    def results():
        scores = verify(model, file, members=1, steps=1, every=5, with_steps=False).scores["persistence"]
        (series,) = corpus.gather(corpus.each_series(file, {}, []), Grid(300, 2), Design(future=3), [], [])
        return scores["crps_by_lead"], series.start, series.codes.tobytes()

    file = saved(rain, tmp_path / "rain.nc")
    expected = results()
    monkeypatch.setattr("heptad.sciml.radar.scans.SERIES_BYTES", 4 * 64 * 64 * 2)
    assert results() == expected


def test_sparser_scans_are_scored_where_they_exist(model, rain):
    scores = verify(model, rain[::2], with_steps=False).scores["flowcast"]
    assert [value is None for value in scores["crps_by_lead"]] == [True, False, True]


def test_products_follow_from_the_members(model, rain):
    nowcast = predict(model, rain, members=4, lead=32, thresholds=[2, 1], amounts=[0.5])
    rates = nowcast["rain_rate"]
    assert nowcast["lead_time"].values.tolist() == [5, 10, 15, 20, 25, 30, 35]
    assert nowcast["time"][0] - rain["time"][-1] == np.timedelta64(5, "m")
    np.testing.assert_allclose(nowcast["accumulation"], rates.sum("time") / 12, rtol=1e-5)
    np.testing.assert_array_equal(nowcast["probability"].sel(threshold=2), (rates >= 2).mean("member"))
    np.testing.assert_array_equal(
        nowcast["accumulation_probability"][0], (nowcast["accumulation"] >= 0.5).mean("member")
    )
    np.testing.assert_array_equal(rates[:, :2], predict(model, rain, members=4, lead=10)["rain_rate"])


@pytest.mark.parametrize(
    ("minutes", "slots", "step", "said"),
    [
        ([0, 5, 15, 20], [-4, -3, -1, 0], 5, None),
        ([0, 5.1, 9.9, 15.05], [-3, -2, -1, 0], 5, None),
        ([0, 2.5, 5, 7.5], [-1, 0], 5, "passed over"),
        ([0, 10, 20], [-4, -2, 0], 5, "count as missing"),
        ([*range(0, 35, 5), 32, 34, 36, 38, 40], list(range(-8, 1)), 5, None),
        ([0, 6, 12], [-2, -1, 0], 6, "another pace"),
    ],
)
def test_scans_take_their_place_in_time(minutes, slots, step, said):
    placed = place(scans(np.zeros((len(minutes), 2, 2)), minutes), Grid(300, 2))
    assert (placed.slots.tolist(), placed.step_s / 60, placed.scans[-1]) == (slots, step, len(minutes) - 1)
    assert said in placed.notes[0] if said else not placed.notes


def test_finer_pixels_are_forecast_at_the_models_size(model, rain):
    fine = predict(model, scans(rain.values.repeat(2, 1).repeat(2, 2), km=1.0), members=1)
    assert "resampled" in fine.attrs["notes"][-1]
    back = fine["rain_rate"].coarsen(y=2, x=2).mean().values
    assert np.corrcoef(back.ravel(), predict(model, rain, members=1)["rain_rate"].values.ravel())[0, 1] > 0.98


def test_a_missing_scan_is_named_and_an_earlier_start_is_found(model, rain, tmp_path):
    assert "2 exist" in predict(model, rain[[0, 1, 2, 4]], members=1).attrs["notes"][-1]
    early = predict(
        model,
        saved(rain, tmp_path / "rain.nc"),
        members=1,
        at=f"{rain.time.values[4].astype('datetime64[m]') + 121}+02:00",
    )
    np.testing.assert_array_equal(early["rain_rate"], predict(model, rain[:5], members=1)["rain_rate"])


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        (lambda rain: rain[:1], {}, "motion needs two scans"),
        (lambda rain: rain[::4], {}, "motion needs two scans"),
        (lambda rain: rain.where(rain.time < rain.time[-1]), {}, "holds no data"),
        (lambda rain: rain, {"pixel_km": 0.01}, "too different"),
        (lambda rain: rain, {"lead": 1e4}, "--lead"),
        (lambda rain: rain, {"lead": float("nan")}, "--lead"),
        (lambda rain: rain, {"members": 0}, "members"),
        (lambda rain: rain, {"device": "abacus"}, "device 'abacus'"),
        (lambda rain: rain, {"thresholds": [-1]}, "thresholds"),
        (lambda rain: rain, {"at": "noon"}, "--at must be"),
        (lambda rain: rain, {"at": "1999-01-01"}, "outside the scans"),
        (lambda rain: rain[[0, 1, 2, 9]], {"at": "2000-06-10T12:30"}, "see that of 2000-06-10 12:10"),
        (lambda rain: rain.values, {}, "DataArray"),
    ],
)
def test_what_cannot_be_forecast_is_named(model, rain, change, options, said):
    with pytest.raises(InputError, match=said):
        predict(model, change(rain), **options)


@pytest.mark.parametrize("repeats", [2, 9])
def test_a_crops_guide_is_turned_and_scaled_with_it_and_knows_no_future(rain, repeats):
    def stacks(values):
        crops = Crops([Series(coded(values), 0, 300)], Design(past=3, future=3, crop=32))
        crops.chances = (np.arange(6) >= 2) * 1.0
        return np.stack([crops.sequence(0.3, 0, np.random.default_rng(seed)) for seed in range(8)])

    values = np.stack([np.roll(np.tile(rain.values[0], (repeats, repeats)), (k, -2 * k), (0, 1)) for k in range(6)])
    drawn = stacks(values)
    assert np.nanmean(abs(drawn[:, 3:6] - drawn[:, 6:])) < 0.1 * np.nanmean(abs(drawn[:, 3:6] - drawn[:, 2:3]))
    values[3:] = 0
    np.testing.assert_array_equal(stacks(values)[:, 6:], drawn[:, 6:])


def test_no_data_adds_nothing_to_the_loss(model, rain):
    stages, series = model._stages, [Series(coded(rain.values), 0, 300)]
    learner = steps.FlowLearner(stages.coder, stages.network, steps.Recipe(), series, series)
    stack = rain.values[None, :9, :32, :32].copy()

    def loss():
        return learner.loss(stack, torch.tensor([0.5]), [np.random.default_rng(0)]).item()

    assert loss() > 0
    stack[:, 3:6] = np.nan
    assert loss() == 0


@pytest.mark.parametrize(
    ("lengths", "what"), [([9, 9, 9], "1 of 3 series"), ([40], "the last scans"), ([6], "a strip")]
)
def test_what_is_held_out_is_never_fitted(lengths, what):
    archive = [Series(np.zeros((n, 32, 32), np.uint8), 1e9 + 1e6 * k, 300) for k, n in enumerate(lengths)]
    fitted, held, said = corpus.split(archive, Design(future=3), 0)
    assert said.startswith(what) and sum(one.codes.size for one in fitted + held) == 1024 * sum(lengths)
    assert not any(np.shares_memory(a.codes, b.codes) for a in fitted for b in held)


def test_stray_scans_set_no_grid_and_dry_ones_are_not_held_out(rain):
    dry = [scans(np.zeros((6, 32, 32))) for _ in range(5)]
    trained = train([scans(np.ones((2, 8, 8)), 15, 4.0), *dry, rain, storms(12, 32, 1)], updates=1, **TINY)
    assert (trained.step_minutes, trained.pixel_km, trained.training["validation_scans"]) == (5, 2, 12)
    assert "has only 2 scans" in trained.training["skipped"][0]


@pytest.mark.parametrize("stage", ["autoencoder", "forecast"])
def test_an_interrupted_run_resumes_to_the_same_weights(rain, tmp_path, stage, monkeypatch):
    monkeypatch.setattr("heptad.shared.training.PROGRESS_SECONDS", 0)
    settings = TINY | {"updates": 4, "validation": rain, "adversarial": True}

    def interrupt(fraction, remark):
        if remark.startswith(stage) and fraction == 0.5:
            signal.raise_signal(signal.SIGINT)

    try:
        assert train(rain, out=tmp_path, on_progress=interrupt, **settings).training["stopped"] == "interrupt"
    except KeyboardInterrupt:
        assert stage == "autoencoder"
    train(rain, out=tmp_path, resume=True, **settings)
    expected = train(rain, **settings)._stages.state_dict()
    torch.testing.assert_close(load_model(tmp_path, "cpu")._stages.state_dict(), expected, atol=0, rtol=0)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_run_that_dies_before_the_second_stage_has_validated_loses_nothing(rain, tmp_path, monkeypatch):
    monkeypatch.setattr("heptad.shared.training.PROGRESS_SECONDS", 0)
    monkeypatch.setattr("heptad.shared.training.CHECKPOINT_SECONDS", -np.inf)
    settings, seen = TINY | {"updates": 4, "coder_updates": 1, "validation": rain, "out": tmp_path}, []

    def die(fraction, remark):
        if remark.startswith("forecast") and fraction == 0.75:
            raise SystemExit

    with pytest.raises(SystemExit):
        train(rain, on_progress=die, **settings)
    train(rain, resume=True, on_progress=lambda done, remark: "loss" in remark and seen.append(done), **settings)
    assert seen == [0.75, 1]


def test_the_published_layout_trains_and_forecasts_in_tiles(rain):
    shape = {"past": 2, "future": 2, "crop": 32, "coder_widths": (4, 4, 4), "widths": (4, 8), "depth": 1, "groups": 2}
    trained = train(rain, preset="paper", updates=2, batch_size=1, coder_batch_size=1, device="cpu", **shape)
    assert predict(trained, rain[:, :20], members=2, steps=1)["rain_rate"].notnull().sum() == 2 * 2 * 20 * 64


@pytest.mark.parametrize(("objective", "members"), [("diffusion", 8), ("mse", 1)])
def test_the_other_objectives_share_an_autoencoder(flowcast, folder, model, rain, tmp_path, objective, members):
    words = "--updates", 2, "--future", 3, "--crop", 32, "--objective", objective, "--autoencoder", folder, "--no-guide"
    file = saved(rain, tmp_path / "rain.nc")
    record = flowcast("train", file, "--out", tmp_path / "m", *words, "--json")
    assert (record["held_out"], record["pixel_km"]) == ("the last scans", 2)
    torch.testing.assert_close(load_model(tmp_path / "m")._stages.coder.state_dict(), model._stages.coder.state_dict())
    assert flowcast("predict", tmp_path / "m", file, "--out", tmp_path / "n.nc", "--json")["members"] == members


def test_the_command_writes_cf_netcdf_beside_the_scans_again_and_again(flowcast, folder, model, rain, tmp_path):
    mapping = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 9.0}
    mapping |= {"scale_factor_at_central_meridian": 0.9996, "latitude_of_projection_origin": 0.0}
    data = rain.drop_attrs(deep=False).assign_attrs(units="mm/h", grid_mapping="utm").to_dataset()
    data.assign(utm=((), 0, mapping)).to_netcdf(tmp_path / "rain.nc", engine="h5netcdf")
    out = tmp_path / "nowcast.nc"
    for plot in ("now.png", "now.gif"):
        record = flowcast("predict", folder, tmp_path, "--out", out, "--plot", tmp_path / plot, "--json")
        assert record["shape"] == [8, 3, 64, 64]
    with xr.open_dataset(out) as written, Image.open(tmp_path / "now.gif") as film:
        assert written["rain_rate"].dims == ("member", "time", "y", "x") and film.n_frames == 3
        assert written[written["rain_rate"].attrs["grid_mapping"]].attrs.items() >= mapping.items()
        xr.testing.assert_equal(written["rain_rate"], predict(model, rain)["rain_rate"])
    error = flowcast("predict", folder, tmp_path, "--out", tmp_path / "rain.nc", status=2)
    assert "also an input" in error


def test_verify_says_how_to_get_steps(flowcast, folder, rain, tmp_path, monkeypatch):
    monkeypatch.setattr(rivals, "has_steps", lambda: False)
    file = saved(rain, tmp_path / "rain.nc")
    table, command = (
        flowcast("verify", folder, file, "--plot", tmp_path / "scores.png"),
        install_command("sciml", "steps"),
    )
    assert "Extrapolation" in table and command in flowcast.stderr and (tmp_path / "scores.png").exists()
    assert command in flowcast("verify", folder, file, "--with-steps", status=2)
    assert "nothing can be scored" in flowcast("verify", folder, saved(rain[:4], tmp_path / "few.nc"), status=2)
    dry = flowcast("verify", folder, saved(rain * 0, tmp_path / "dry.nc"), "--json")["scores"]["persistence"]
    assert (dry["crps"], dry["csi_m"]) == (0, None)


def test_bad_training_input_and_a_damaged_model_are_named(flowcast, folder, rain, tmp_path):
    file, out = saved(rain, tmp_path / "rain.nc"), tmp_path / "m"
    for words, said in (
        ((), "14 scans in a row"),
        (("--crop", 50), "multiple of 16"),
        (("--resume",), "no checkpoint"),
    ):
        error = flowcast("train", file, "--out", out, *words, status=2)
        assert said in error and not out.exists()
    load_model(folder).save(out)
    config = json.loads((out / "config.json").read_text())
    config["design"]["widths"] = [4096, 4096]
    (out / "config.json").write_text(json.dumps(config))
    assert "do not fit" in flowcast("predict", out, file, "--out", tmp_path / "n.nc", status=2)


def test_the_demo_says_that_it_is_synthetic(flowcast, tmp_path):
    record = flowcast("demo", "--updates", 2, "--out", tmp_path, "--json")
    assert record["data"].startswith("synthetic")
    assert (tmp_path / "flowcast.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.real_data
def test_a_real_composite_keeps_its_grid_coverage_and_projection(flowcast, folder, data, tmp_path):
    files, out = sorted((data / "radar/formats/mch_gif").iterdir())[2::-1], tmp_path / "n.nc"
    flowcast("predict", folder, *files, "--members", 1, "--steps", 2, "--out", out)
    with xr.open_dataset(out) as nowcast:
        assert nowcast["rain_rate"].shape == (1, 3, 640, 710) and "crs_wkt" in nowcast["crs"].attrs
        assert 130_000 < nowcast["accumulation"].isnull().sum() <= 134_628
        assert nowcast["time"][0] == np.datetime64("2016-07-11T21:00")


def test_the_public_names_and_flags():
    """Programs rely on these. Add to them; take nothing away."""
    assert set(package.__all__) == {
        "Model",
        "Verification",
        "load_model",
        "predict",
        "train",
        "verify",
        "write_nowcast",
    }
    run = "--seed --device --plot --json"
    reading = f"{run} --unit --interval --pixel-km --variable --zr"
    sampling = f"{reading} --members --steps --lead --thresholds"
    expected = {
        "train": f"{reading} --out --validation --minutes --updates --resume --autoencoder --preset --objective "
        "--guide --adversarial --past --future --step-minutes --grid-km --crop --batch-size --coder-updates "
        "--optimizer --learning-rate --bfloat16",
        "predict": f"{sampling} --out --at --amounts --event",
        "verify": f"{sampling} --every --with-steps",
        "demo": f"{run} --out --updates",
    }
    commands = typer.main.get_command(app).commands
    for name, flags in expected.items():
        assert {flag for option in commands[name].params for flag in option.opts if "--" in flag} == set(flags.split())


def test_importing_the_commands_loads_nothing_heavy():
    code = "import sys, heptad.sciml.flowcast.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "heptad.sciml.flowcast" in modules and not {"numpy", "torch", "cv2"} & set(modules)
