"""The commands of `heptad eeg`."""

from heptad.shared.command import command_group

from .benchmarking import benchmark
from .demo import demo
from .inspecting import inspect
from .learning import train
from .pretraining import pretrain
from .tokenizing import tokenize
from .using import embed, predict

app = command_group("Decode EEG: read recordings, train a decoder, and find out which decoder is best.")
for _command in (inspect, train, predict, benchmark, pretrain, embed, tokenize, demo):
    app.command()(_command)
