"""The commands of `heptad matris`."""

from heptad.shared.command import command_group

app = command_group("Train an interatomic potential on your own DFT frames, and compute with it.")
