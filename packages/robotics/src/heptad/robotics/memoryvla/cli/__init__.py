"""The commands of `heptad vla`."""

from heptad.shared.command import command_group

from .data import inspect, record
from .learning import train
from .scoring import demo, evaluate

app = command_group("Train robot policies that remember, and score them in closed loop.")
for _command in (inspect, record, train, evaluate, demo):
    app.command()(_command)
