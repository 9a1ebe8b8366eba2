"""The commands of `heptad eeg`."""

from importlib import import_module

from heptad.shared.command import command_group

app = command_group("Decode EEG: read recordings, train a decoder, and find out which decoder is best.")
for _module, _name in (
    ("inspecting", "inspect"),
    ("learning", "train"),
    ("using", "predict"),
    ("benchmarking", "benchmark"),
    ("pretraining", "pretrain"),
    ("using", "embed"),
    ("tokenizing", "tokenize"),
    ("demo", "demo"),
):
    try:
        app.command(_name)(getattr(import_module(f"{__name__}.{_module}"), _name))
    except ModuleNotFoundError:  # removed once every command exists
        continue
app.callback()(lambda: None)
