"""The commands of `heptad mvp`."""

from heptad.shared.command import command_group

from .demo import demo
from .forecasting import forecast
from .learning import import_weights, pretrain, train
from .using import classify, detect, evaluate

app = command_group("Find seizures in recordings with any channels, and forecast series. This is no medical device.")
for _command in (detect, evaluate, train, pretrain, classify, forecast, demo):
    app.command()(_command)
app.command("import")(import_weights)
