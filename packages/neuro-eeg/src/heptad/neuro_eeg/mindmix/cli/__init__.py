"""The commands of `heptad mindmix`."""

from heptad.shared.command import command_group

from .demo import demo
from .learning import crossvalidate, pretrain, train
from .using import attend, evaluate, label, retrieve

app = command_group("Tell from EEG which sound was heard or attended.")
for _command in (train, evaluate, attend, retrieve, label, crossvalidate, pretrain, demo):
    app.command()(_command)
