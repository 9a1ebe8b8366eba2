"""The commands of `heptad oxtal`."""

from heptad.shared.command import command_group

from .cells import cell
from .comparing import compare
from .inspecting import inspect

app = command_group("Read molecular crystals, compare their packings, and predict packings from SMILES strings.")
app.command()(inspect)
app.command()(compare)
app.command()(cell)
