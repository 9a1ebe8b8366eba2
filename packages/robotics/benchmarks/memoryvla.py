"""MemoryVLA beside no memory, frame stacking, a GRU and FIFO: `make bench M=memoryvla ARGS="tasks latency"`.

Everything runs on one thread, in about an hour and a half. Each finished row is kept in build/bench/memoryvla.json, and
the demonstrations and policies in build/bench/memoryvla. Rivals get the same demonstrations and the same number of
updates. Settings were chosen on the tasks' seed 1 and on validation episodes; seed 0 and the test episodes are scored.
"""

import json
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from threadpoolctl import threadpool_limits

from heptad.robotics.demonstrations import open_demonstrations, write_lerobot
from heptad.robotics.memoryvla import Memory, evaluate, evaluate_offline, load_policy, train
from heptad.robotics.memoryvla.scaling import Scaling, chunks_of
from heptad.robotics.tasks import demonstrate, make_task
from heptad.robotics.tasks.tabletop import FPS, NAMES
from heptad.shared.benchmarks import run_rows

KEPT = Path("build/bench/memoryvla")
DEMONSTRATIONS, EPISODES, LONG = 1000, 200, 80
UPDATES = {"shell-game": 500, "buttons": 1800, "put-back": 700, "reach": 500}
FITTED, VALIDATION, TEST = range(16), range(16, 20), range(20, 24)
CHUNK, STRIDE = 16, 3
REAL = {"chunk": CHUNK, "updates": 400, "batch_size": 4, "frames": 24, "focus": 0}
MEAN = {"steps": 1, "temperature": 0, "guidance": 1}  # the expert's mean chunk, and no sample
MIX = {"g1_bottle": 0, "panel_button": 1}


def trained(name, data, **options):
    """Return the policy and what it cost. One that was finished before is opened."""
    if not (cost := KEPT / name / "cost.json").exists():
        began = time.process_time()
        run = train(data() if callable(data) else data, out=KEPT / name, device="cpu", **options).training
        cost.write_text(json.dumps({"updates": run["updates"], "minutes": (time.process_time() - began) / 60}))
    return load_policy(KEPT / name, device="cpu"), json.loads(cost.read_text())


def recorded(task, wait):
    if not (folder := KEPT / f"{task}-{'long' if wait else 'usual'}-demos").exists():
        episodes = demonstrate(task, DEMONSTRATIONS, wait=wait)
        write_lerobot(folder, episodes, fps=FPS, action_names=NAMES, state_names=NAMES)
    return folder


def played(task, label, learnt_wait=None, tested_wait=None, **options):
    name = f"{task}, {label}" + ", long" * bool(learnt_wait)
    policy, cost = trained(name, partial(recorded, task, learnt_wait), **{"updates": UPDATES[task], **options})
    result = evaluate(policy, task, EPISODES, options={"wait": tested_wait})
    return {"success": result.success_rate, "interval": result.interval, **cost}


def tasks():
    for task in UPDATES:
        for memory in ("merge", "none"):
            yield f"{task}, {memory}", partial(played, task, memory, memory=memory)


def rivals():
    for memory in ("stack", "gru", "fifo"):
        yield f"shell-game, {memory}", partial(played, "shell-game", memory, memory=memory)


def waits():
    for memory in ("merge", "gru", "fifo"):
        run = partial(played, "shell-game", memory, tested_wait=LONG, memory=memory)
        yield f"{memory}, trained on short waits", run
        yield f"{memory}, trained on waits up to {LONG}", partial(run, learnt_wait=(4, LONG))


def ablations():
    for label, options in {
        "cognitive bank alone": {"banks": "cognitive"},
        "perceptual bank alone": {"banks": "perceptual"},
        "no time encoding": {"time_encoding": False},
        "addition for the gate": {"fusion": "add"},
        "detached banks": {"detach": True},
        "predicting noise": {"prediction": "noise"},
    }.items():
        yield label, partial(played, "put-back", label, **options)


def robot(name):
    return Path(os.environ["HEPTAD_DATA"], "robot", name)


def neighbours(name):
    """The mean chunk, and nearest neighbours on 12 × 16 brightness, alone and with the frame of a second before."""
    episodes = list(open_demonstrations(robot(name)).episodes())
    actions = [episodes[k].actions for k in FITTED]
    scaling = Scaling.of(actions, [a[:, :0] for a in actions], CHUNK, STRIDE)

    def table(numbers, lags):
        looks, chunks = [], []
        for episode in (episodes[k] for k in numbers):
            frames = np.arange(0, len(episode) - STRIDE * (CHUNK - 1), STRIDE)
            (images,) = episode.images.values()
            small = np.array([Image.fromarray(x).convert("L").resize((16, 12), Image.Resampling.BOX) for x in images])
            looks.append(np.hstack([small[(frames - lag).clip(0)].reshape(len(frames), -1) for lag in lags]))
            chunks.append(chunks_of(episode.actions, frames, CHUNK, STRIDE)[0].clip(*scaling.actions))
        return torch.tensor(np.vstack(looks)).float(), np.vstack(chunks)

    def error(known, asked, k):
        nearest = torch.cdist(asked[0], known[0]).topk(k, largest=False).indices.numpy()
        return float(scaling.errors(known[1][nearest].mean(1), asked[1]).mean())

    found = {}
    for label, lags in (("neighbours", [0]), ("neighbours with an earlier frame", [0, 30])):
        known, held_out, test = (table(numbers, lags) for numbers in (FITTED, VALIDATION, TEST))
        found[label] = error(known, test, min((1, 5, 20, 50), key=partial(error, known, held_out)))
    return found | {"mean chunk": float(scaling.errors(known[1].mean(0), test[1]).mean())}


def predicted(name, label, **options):
    options = REAL | MEAN | {"mix": MIX[name]} | options
    policy, cost = trained(f"{name}, {label}", robot(name), episodes=FITTED, validation=VALIDATION, **options)
    result = evaluate_offline(policy, robot(name), TEST)
    return {"error": result.chunk_error, "validation": policy.training["chunk_error"], **result.baselines, **cost}


def real():
    for name in ("g1_bottle", "panel_button"):
        yield f"{name}, baselines", partial(neighbours, name)
        yield f"{name}, images", partial(predicted, name, "images")
        yield f"{name}, images and state", partial(predicted, name, "state", use_state=True)
        yield f"{name}, images without memory", partial(predicted, name, "none", memory="none")


def backbones():
    frozen = {"vision": "facebook/dinov2-small", "size": 56, "text": "sentence-transformers/all-MiniLM-L6-v2"}
    yield "g1_bottle, DINOv2 and MiniLM", partial(predicted, "g1_bottle", "frozen", **frozen)
    language = {"language_model": "distilbert/distilgpt2", "updates": 120, "batch_size": 2, "frames": 4}
    yield "reach, distilgpt2", partial(learning_curve, **language)


def learning_curve(**options):
    """Only the start of training: two cores cannot take it to the end."""
    data = list(demonstrate("reach", 100))
    before = train(data, device="cpu", **options | {"updates": 1}).training
    policy, cost = trained("reach, language model", data, **options)
    return {"error after one update": before["chunk_error"], "error": policy.training["chunk_error"], **cost}


def latency():
    def calls():
        """Policies with and without memory take turns, and an old episode takes turns with young ones."""
        env, data = make_task("shell-game", wait=2000), list(demonstrate("shell-game", 2))
        made = {"none": "none", "old": "merge", "young": "merge"}
        policies = {key: train(data, updates=1, memory=memory, device="cpu") for key, memory in made.items()}
        times, observation = {key: [] for key in made}, env.reset(seed=0)[0]
        for step in range(1100):
            if step % 25 == 0:
                policies["young"].reset()
            for key, policy in policies.items():
                began = time.process_time()
                policy.act(observation["image"])
                times[key].append(1000 * (time.process_time() - began))
            observation = env.step(env.expert() + np.random.default_rng(step).normal(0, 0.008, 4))[0]
        late = {key: np.reshape(values[900:], (-1, 25))[:, 15:] for key, values in times.items()}
        labels = {"none": "no memory, ms", "young": "near step 20, ms", "old": "near step 1,000, ms"}
        return {label: float(np.median(late[key])) for key, label in labels.items()}

    def episode(frames):
        memory, tokens, seconds = Memory(64, 8), torch.randn(1, frames, 16, 64, requires_grad=True), {}

        def looped():
            bank, fused = None, []
            for t, frame in enumerate(tokens.unbind(1)):
                one, bank = memory.step(frame, t, bank)
                fused.append(one)
            return torch.stack(fused)

        for label, run in 2 * (("batched, s", partial(memory, tokens)), ("frame by frame, s", looped)):
            began = time.process_time()
            run().sum().backward()
            seconds[label] = time.process_time() - began
        return seconds

    yield "a call of the policy", calls
    for frames in (200, 2000):
        yield f"a bank's gradient over {frames} frames", partial(episode, frames)


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    parts = [tasks, rivals, waits, ablations, real, backbones, latency]
    results = run_rows("memoryvla", __doc__, parts, needs_data=[real, backbones], folder="robot")
    for part in parts:
        for key, row in results.get(part.__name__, {}).items():
            cells = (f"{name} {np.round(value, 3)}" for name, value in row.items())
            print(f"{part.__name__:<10} {key:<40} {', '.join(cells)}")
