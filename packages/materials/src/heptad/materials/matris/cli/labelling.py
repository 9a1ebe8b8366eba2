"""The options that say how labelled frames are read, and `heptad matris inspect`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heptad.shared.command import Json, Plot, note, report
from heptad.shared.files import check_outputs

if TYPE_CHECKING:
    from ase import Atoms

    from ...frames import Labels

Frames = Annotated[
    list[Path], typer.Argument(metavar="FRAMES", help="Files or folders: anything that ASE reads, or pymatgen JSON.")
]

_PANEL = "Reading frames"
# name: (what it takes, its help). All but the first two are fields of `Labels`.
_OPTIONS = {
    "index": ("SLICE", "Which frames of each file, as in 0, -1, :100 or ::10. All by default."),
    "format": ("NAME", "json or ASE's name of the format, where the file does not tell."),
    "energy_key": ("KEY", "Where the energy is, or none. Keys such as energy and REF_energy are found."),
    "forces_key": ("KEY", "Where the forces or gradients are, or none."),
    "stress_key": ("KEY", "Where the stress or virial is, or none."),
    "magmoms_key": ("KEY", "Where the magnetic moments are, or none."),
    "energy_unit": ("UNIT", "eV, meV, Ha, Ry, kcal/mol or kJ/mol."),
    "forces_unit": ("UNIT", "A unit of energy over A, Bohr or nm, as in Ha/Bohr."),
    "stress_unit": ("UNIT", "eV/A^3, meV/A^3, GPa, MPa, kbar, bar, Ha/Bohr^3, Ry/Bohr^3 or virial."),
    "stress_sign": ("SIGN", "ase if a compressed cell is negative, vasp if it is positive."),
    "stress_order": ("ORDER", "Of the shear: voigt (yz xz xy), vasp (xy yz zx), lammps (xy xz yz), or as in xz-yz-xy."),
}


@dataclass(frozen=True)
class Reader:
    """How the command line asks for frames to be read."""

    index: str = ":"
    format: str | None = None
    overrides: dict[str, str | None] = field(default_factory=dict)
    stress_check: bool = True

    @property
    def labels(self) -> "Labels":
        """The keys, units and conventions that were given."""
        from ...frames import Labels

        return Labels(**self.overrides)

    def files(self, paths: Sequence[Path]) -> list[Path]:
        """Return the files that would be opened, for `check_outputs`."""
        from ...frames import input_files

        return [file for path in paths for file in input_files(path, format=self.format)]

    def frames(self, paths: Sequence[Path]) -> "list[Atoms]":
        """Return the labelled frames, unchecked."""
        from ...frames import read_frames

        return read_frames(paths, self.labels, index=self.index, format=self.format)

    def read(self, paths: Sequence[Path]) -> "list[Atoms]":
        """Return the labelled frames, after saying what they lack and refusing stress in a wrong convention."""
        from ...frames import check_stress, survey

        frames = self.frames(paths)
        for sentence in survey(frames).notes:
            note(sentence)
        if self.stress_check and (remark := check_stress(frames)):
            note(remark)
        return frames


def reads_frames(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading frames, in the place of its parameter `reader: Reader`."""

    @functools.wraps(command)
    def wrapper(*, index: str | None, format: str | None, no_stress_check: bool, **given: Any) -> None:
        overrides = {name: given.pop(name) for name in _OPTIONS if name in given}
        command(reader=Reader(index or ":", format, overrides, not no_stress_check), **given)

    parameters = [each for each in signature(command, eval_str=True).parameters.values() if each.name != "reader"]
    for name, (metavar, text) in _OPTIONS.items():
        option = typer.Option("--" + name.replace("_", "-"), metavar=metavar, help=text, rich_help_panel=_PANEL)
        parameters.append(
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[str | None, option])
        )
    skip = typer.Option("--no-stress-check", help="Take the stress as it is.", rich_help_panel=_PANEL)
    parameters.append(
        Parameter("no_stress_check", Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, skip])
    )
    # Typer reads both the signature and the annotations.
    wrapper.__dict__["__signature__"] = signature(command).replace(parameters=parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


@reads_frames
def inspect(
    paths: Frames,
    reader: Reader,
    out: Annotated[Path | None, typer.Option(help="Write the frames with ASE's keys, units and sign.")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Show what labelled frames hold and lack, and check the unit, sign and order of their stress."""
    from heptad.shared.pictures import save_figure

    from ... import frames as library

    check_outputs([out, plot], inputs=reader.files(paths))
    if out:
        library.check_writable(out, 1)
    frames = reader.frames(paths)
    survey = library.survey(frames)
    verdicts = library.judge_stress(frames) if reader.stress_check else []
    if out:
        # A converted file would pass for a sound one.
        if any(verdict.status == "wrong" for verdict in verdicts):
            library.check_stress(frames)
        library.write_structures(out, frames)
    if plot:
        save_figure(library.plot_frames(frames), plot)
    table: dict[str, object] = {
        "Frames": f"{survey.frames:,}, of which {survey.periodic:,} are periodic",
        "Atoms": f"{survey.atoms:,}",
        "Elements": " ".join(survey.elements),
    }
    for quantity, count in survey.labelled.items():
        table[quantity.capitalize()] = f"in {count:,}, from {', '.join(survey.keys[quantity])}" if count else "none"
    for number, verdict in enumerate(verdicts, 1):
        several = len(verdicts) > 1
        table["Stress check" + f" {number}" * several] = f"{verdict.source}: " * several + verdict.message
    for number, sentence in enumerate(survey.notes, 1):
        table["Note" + f" {number}" * (len(survey.notes) > 1)] = sentence
    report(table, survey.record() | {"stress_check": [asdict(verdict) for verdict in verdicts]}, as_json=as_json)
