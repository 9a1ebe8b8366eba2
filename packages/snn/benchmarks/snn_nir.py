"""NIR: how often snnTorch, running an exported network, gives the model's class on the test split.

exported  five seeds of the default LIF network, and of one that resets by subtraction
sinabs    the score of a graph that Sinabs wrote, on the 100 official test recordings
"""

import os
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import real_sets
import torch
from resumable import run_parts
from snntorch_peer import run_in_snntorch

from heptad.snn import evaluate, export, open_classifier, train
from heptad.snn.scoring import batches, logits

load = cache(real_sets.load)


def agreement(name, reset, seed):
    training, validation, test = load(name)
    model = train(training, validation=validation, reset=reset, epochs=12, seed=seed, device="cpu")
    ours = logits(model.network, test).argmax(1)
    with tempfile.TemporaryDirectory() as folder:
        reported = export(model, path := Path(folder, "model.nir"), test).agreement
        theirs = torch.cat([run_in_snntorch(path, *batch) for batch in batches(test)]).argmax(1)
    labels = torch.from_numpy(test.labels)
    pairs = {"same class": (ours, theirs), "model right": (ours, labels), "snnTorch right": (theirs, labels)}
    return {key: float((a == b).double().mean()) for key, (a, b) in pairs.items()} | {"export reports": reported}


def exported():
    for name in ("fsdd", "nmnist"):
        for reset in ("zero", "subtract"):
            yield (
                f"{name}, {reset}",
                lambda name=name, reset=reset: list(map(partial(agreement, name, reset), range(5))),
            )


def sinabs():
    def score():
        graph = open_classifier(Path(os.environ["HEPTAD_DATA"], "snn/nir/cnn_sinabs.nir"))
        return int(evaluate(graph, load("nmnist")[2].take(slice(100, None))).confusion.trace())

    yield "right of 100", score


def main():
    results = run_parts("snn_nir", __doc__, [exported, sinabs], needs_data=[exported, sinabs])
    for key, rows in results.get("exported", {}).items():
        columns = {name: 100 * np.array([row[name] for row in rows]) for name in rows[0]}
        print(
            key,
            "; ".join(
                f"{name} {v.mean():.1f} ± {v.std(ddof=1):.1f} (least {v.min():.1f})" for name, v in columns.items()
            ),
        )
    print(results.get("sinabs", ""))


if __name__ == "__main__":
    main()
