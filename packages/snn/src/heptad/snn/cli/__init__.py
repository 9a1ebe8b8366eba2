"""`heptad snn`. Each command imports what it needs when it runs, so that help is quick."""

from heptad.shared.command import command_group

from . import analyses, learning, using

app = command_group("Train spiking networks on events, sound and images, test them, and export them.")
for command in (
    learning.train,
    using.predict,
    using.evaluate,
    analyses.robustness,
    analyses.analyse,
    using.export,
    learning.demo,
):
    app.command()(command)
