"""The commands of `heptad matris`."""

from heptad.shared.command import command_group

from .discovering import discover
from .dynamics import md
from .elastic import elastic
from .labelling import inspect
from .phonons import phonons
from .relaxing import relax

app = command_group("Train an interatomic potential on your own DFT frames, and compute with it.")
app.command()(inspect)
app.command()(relax)
app.command()(md)
app.command()(phonons)
app.command()(elastic)
app.command()(discover)
