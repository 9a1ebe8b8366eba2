"""The commands of `heptad steer`."""

from heptad.shared.command import command_group

from .demo import demo
from .learning import fit
from .using import evaluate, generate

app = command_group("Make a chat model refuse some prompts, and leave the others alone. A mitigation, no guarantee.")
app.command()(fit)
app.command()(generate)
app.command()(evaluate)
app.command()(demo)
