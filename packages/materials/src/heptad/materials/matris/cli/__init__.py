"""The commands of `heptad matris`."""

from heptad.shared.command import command_group

from .demo import demo
from .discovering import discover
from .dynamics import md
from .elastic import elastic
from .labelling import inspect
from .learning import train
from .phonons import phonons
from .relaxing import relax
from .using import convert, evaluate, predict

app = command_group("Train an interatomic potential on your own DFT frames, and compute with it.")
app.command()(inspect)
app.command()(train)
app.command()(predict)
app.command()(evaluate)
app.command("import")(convert)
app.command()(relax)
app.command()(md)
app.command()(phonons)
app.command()(elastic)
app.command()(discover)
app.command()(demo)
