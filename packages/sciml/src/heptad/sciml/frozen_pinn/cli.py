"""`heptad pde`. Each command imports what it needs when it runs, so that help is quick."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from heptad.shared import InputError
from heptad.shared.command import CpuDevice, DemoOut, Json, Plot, Seed, command_group, note, option, progress, report
from heptad.shared.files import atomic_write, check_outputs
from heptad.shared.locations import model_files
from heptad.shared.pictures import save_figure

from ..messages import about
from .examples import EXAMPLES, example_path

if TYPE_CHECKING:
    from .problem import Problem
    from .solution import Solution

app = command_group("Solve partial differential equations with Frozen-PINN, and fit their parameters.")


def _expert(text: str) -> Any:
    return option("Choices that are otherwise made from the residual", text, True)


ProblemFile = Annotated[Path, typer.Argument(help="A problem file in TOML. 'heptad pde examples' has some.")]
Out = Annotated[
    Path | None, typer.Option(help="Write NetCDF on a grid, or with --at the table with the solution added.")
]
At = Annotated[Path | None, typer.Option(metavar="POINTS.csv", help="A table with columns t and the coordinates.")]
Grid = Annotated[
    str | None, typer.Option(metavar="N[,N…]", help="Points along each axis.", show_default="513, 101² or 41³")
]
Times = Annotated[str | None, typer.Option(metavar="N|T,T…", help="How many times, or which.", show_default="101")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a parameter. May be repeated.")
]


@app.command()
def solve(
    file: ProblemFile,
    out: Out = None,
    at: At = None,
    grid: Grid = None,
    times: Times = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Keep the solution, for 'heptad pde evaluate'.")
    ] = None,
    changes: Set = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The relative L2 error to aim for.", show_default="the file's, or 1e-6")
    ] = None,
    seconds: Annotated[float, typer.Option(help="Stop refining after this time.")] = 10.0,
    preset: Annotated[
        Literal["auto", "paper", "small"], _expert("paper and small keep to the paper's samplers.")
    ] = "auto",
    sampler: Annotated[str | None, _expert("graded, conformal, elm, swim, projected or axial.")] = None,
    width: Annotated[int | None, _expert("The number of neurons.")] = None,
    scale: Annotated[float | None, _expert("Their steepness.")] = None,
    points: Annotated[float | None, _expert("Collocation points per neuron.")] = None,
    cutoff: Annotated[float | None, _expert("The least relative singular value that is kept.")] = None,
    boundary: Annotated[str | None, _expert("layer or rows.")] = None,
    integrator: Annotated[str | None, _expert("exponential, DOP853, RK45, LSODA, BDF or Radau.")] = None,
    step_tolerance: Annotated[float | None, _expert("The integrator's tolerance.")] = None,
    blocks: Annotated[int | None, _expert("How many times the neurons are drawn in the course of time.")] = None,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Solve a problem, and estimate the error. Ctrl-C keeps the best so far."""
    from . import solver
    from .outputs import plan_outputs
    from .region import region_of

    problem = _read(file, changes)
    region, unknowns = region_of(problem._equations), list(problem._equations.unknowns)
    outputs = plan_outputs(
        region, unknowns, [file, *problem._files], out=out, at=at, grid=grid, times=times, save=save, plot=plot
    )
    with about(file), progress("Solving") as update:
        solution = solver.solve(
            problem,
            tolerance=tolerance,
            seconds=seconds,
            seed=seed,
            preset=preset,
            sampler=sampler,
            width=width,
            scale=scale,
            points=points,
            cutoff=cutoff,
            boundary=boundary,
            integrator=integrator,
            step_tolerance=step_tolerance,
            blocks=blocks,
            progress=update,
        )
    if not solution.converged:
        cause = "Interrupted" if solution.interrupted else "Stopped"
        note(f"{cause} above the tolerance of {solution.tolerance:g}. More --seconds may lower the error.")
    report(*_described(solution, outputs.write(solution)), as_json=as_json)


@app.command()
def evaluate(
    folder: Annotated[Path, typer.Argument(help="A solution that 'heptad pde solve --save' kept.")],
    out: Out = None,
    at: At = None,
    grid: Grid = None,
    times: Times = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Write or draw a saved solution, on any grid or at any points."""
    from .outputs import plan_outputs
    from .solution import load_solution

    solution = load_solution(folder)
    own = model_files(folder)
    outputs = plan_outputs(solution._region, solution.unknowns, own, out=out, at=at, grid=grid, times=times, plot=plot)
    report(*_described(solution, outputs.write(solution)), as_json=as_json)


@app.command()
def fit(
    file: ProblemFile,
    data: Annotated[
        Path, typer.Argument(help="A table with t, the coordinates, the measured fields and optionally sigma.")
    ],
    unknown: Annotated[
        list[str], typer.Option(metavar="NAME[,NAME…]", help="A parameter to estimate. May be repeated.")
    ],
    out: Annotated[Path | None, typer.Option(help="Write the table with the fitted values added, as u_fit.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep the fitted solution.")] = None,
    changes: Set = None,
    confidence: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.95,
    seconds: Annotated[float, typer.Option(help="The most time for refining any one solve.")] = 10.0,
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Estimate parameters from measurements, with intervals. Their values in the file are the first guess."""
    from . import fitting
    from .outputs import plan_outputs, read_inside
    from .points import write_points
    from .region import region_of

    problem = _read(file, changes)
    region, fields = region_of(problem._equations), list(problem._equations.unknowns)
    outputs = plan_outputs(region, fields, [file, *problem._files], out=out, at=data, save=save, plot=plot)
    table = read_inside(data, region, [*fields, "sigma"])
    names = [name.strip() for entry in unknown for name in entry.split(",")]
    with about(f"{file} with {data}"), progress("Fitting") as update:
        result = fitting.fit(
            problem, table.values, names, confidence=confidence, seconds=seconds, seed=seed, progress=update
        )
    if result.interrupted:
        note("Interrupted. These are the estimates reached, which may not be the best.")
    if outputs.save:
        result.solution.save(outputs.save)
    if out:
        where = {x: table.values[x] for x in region.variables}
        write_points(out, table, {f"{name}_fit": result.solution(name, **where) for name in fields})
    if plot:
        from .plots import plot_fit

        save_figure(plot_fit(result), plot)
    shown = {
        name: f"{result.parameters[name]:.8g}, within {low:.8g} to {high:.8g} at {100 * confidence:g}%"
        for name, (low, high) in result.intervals.items()
    }
    shown["Noise "] = (
        f"{result.noise:.3g}{' times sigma' * ('sigma' in table.values)}, over {len(result.measured):,} measurements"
    )
    shown["Solver "] = (
        f"estimated error {result.solution.error_estimate:.1e}; {result.solves} solves in {result.seconds:.1f} s"
    )
    record = {
        key: getattr(result, key)
        for key in ("parameters", "standard_errors", "intervals", "confidence", "noise", "seconds", "interrupted")
    }
    record |= {"correlation": result.correlation.tolist(), "measurements": len(result.measured)}
    report(shown, record | {"error_estimate": result.solution.error_estimate}, as_json=as_json)


@app.command()
def examples(
    names: Annotated[
        list[str] | None, typer.Argument(help="The examples to copy.", show_default="list them all")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder to copy to, or for one example a .toml file.")] = None,
    as_json: Json = False,
) -> None:
    """List the problem files that ship with Heptad, or copy them out."""
    sources = {name: example_path(name) for name in [name.removesuffix(".toml") for name in names or EXAMPLES]}
    targets = {}
    if names or out:
        single = out is not None and out.suffix.lower() == ".toml"
        targets = {name: out if out and single else (out or Path()) / source.name for name, source in sources.items()}
        check_outputs(targets.values())
        for name, target in targets.items():
            if target.exists() and target.read_bytes() != sources[name].read_bytes():
                raise InputError(f"{target}: is there already, and differs from the example; give another --out")
        for name, target in targets.items():
            with atomic_write(target) as stream:
                stream.write(sources[name].read_bytes())
    titles = {name: tomllib.loads(source.read_text(encoding="utf-8"))["title"] for name, source in sources.items()}
    shown = {
        name: title + f" (the paper's case {EXAMPLES[name]})" * bool(EXAMPLES[name]) for name, title in titles.items()
    }
    listing = [
        {"name": name, "title": title, "benchmark": EXAMPLES[name], "file": str(targets[name]) if targets else None}
        for name, title in titles.items()
    ]
    report(targets or shown, {"examples": listing}, as_json=as_json)
    if not targets and not as_json:
        note("'heptad pde examples NAME' copies one here.")


@app.command()
def demo(
    out: DemoOut = Path(),
    seed: Seed = 0,
    device: CpuDevice = "auto",
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Solve Burgers' equation through its shock, and the heat flow in a plate with holes, and draw both."""
    from matplotlib.figure import Figure

    from . import solver
    from .plots import draw_solution

    picture = plot or out / "pde-demo.png"
    check_outputs([picture])
    solutions = {}
    for name, tolerance in {"burgers": None, "plate": 1e-4}.items():
        with progress(f"Solving {name}") as update:
            solutions[name] = solver.solve(
                _read(example_path(name), None), tolerance=tolerance, seed=seed, progress=update
            )
    figure = Figure(figsize=(15, 4.4), layout="constrained")
    for part, solution in zip(
        figure.subfigures(1, 2, squeeze=False, width_ratios=[2.1, 1])[0], solutions.values(), strict=True
    ):
        draw_solution(part, solution)
    save_figure(figure, picture)
    shown = {
        name.title(): f"estimated error {u.error_estimate:.1e} in {u.seconds:.1f} s" for name, u in solutions.items()
    }
    record = {name: {"error_estimate": u.error_estimate, "seconds": u.seconds} for name, u in solutions.items()}
    report(shown | {"Picture": str(picture)}, {**record, "picture": str(picture)}, as_json=as_json)


def _read(file: Path, changes: list[str] | None) -> "Problem":
    from .problem import read_problem

    problem = read_problem(file)
    if not changes:
        return problem
    if not all("=" in change for change in changes):
        raise InputError("--set takes NAME=VALUE, as in --set nu=0.01")
    with about(f"{file} with --set"):
        return problem.with_parameters(**{name.strip(): value for name, value in (c.split("=", 1) for c in changes)})


def _described(solution: "Solution", files: dict[str, Any]) -> tuple[dict[str, object], dict[str, Any]]:
    settings = solution.settings
    method = f"{settings['width']} neurons ({settings['sampler']})"
    if solution.time:
        method += f", {settings['integrator']}" + f", drawn {settings['blocks']} times" * (settings["blocks"] > 1)
    shown: dict[str, object] = {
        "Problem": solution.title,
        "Error estimate": f"{solution.error_estimate:.1e} (relative L2)",
    }
    if solution.error is not None:
        shown["Against `exact`"] = f"{solution.error:.1e}"
    if files["difference"] is not None:
        shown["Against the table"] = f"{files['difference']:.1e}"
    shown |= {"Method": method, "Time": f"{solution.seconds:.2f} s, for {settings['solves']} solves"}
    if written := [files[key] for key in ("out", "save", "plot") if files[key]]:
        shown["Written"] = ", ".join(written)
    keys = (
        "error_estimate",
        "seconds",
        "tolerance",
        "converged",
        "interrupted",
        "error",
        "unknowns",
        "coordinates",
        "settings",
    )
    return shown, {key: getattr(solution, key) for key in keys} | files
