"""The commands of `heptad dsa`."""

from heptad.shared.command import command_group

from .comparing import compare, demo
from .fitting import fit, predict

app = command_group("Compare the dynamics of driven systems, and how they take in their inputs.")
app.command()(compare)
app.command()(fit)
app.command()(predict)
app.command()(demo)
