"""What it costs to keep the optimizer in its own process: python tests/perf/optimizer_relay.py

Moves each preset's parameters and gradients through the sandbox and the permutation, as a training step does.
"""

import time
from contextlib import closing

import numpy as np
import torch

from cliffguard.benchmarks.tasks.nanogpt.recipe import PRESETS
from cliffguard.benchmarks.tasks.optimizer.shuffle import Shuffle
from cliffguard.sandbox import Environment, open_sandbox

ECHO = "import time\ndef echo(vector):\n    return vector, time.process_time()"
STEPS = 10

with closing(open_sandbox("local", Environment(), slots=1)) as sandbox, sandbox.slot() as slot:
    for name, training in PRESETS.items():
        vector = torch.zeros(12 * training.layers * training.dim**2)
        with slot.spawn({"echo": ECHO}) as process:
            started = process.call("echo:echo", [vector], {}, 600)[1] + time.process_time()
            for _ in range(2 * STEPS):  # the learner, then the optimizer
                _, theirs = process.call("echo:echo", [vector], {}, 600)
            seconds = theirs + time.process_time() - started
        shapes = [torch.Size([4 * training.dim, training.dim])] * (3 * training.layers)
        shuffle = Shuffle(shapes, np.random.default_rng(0))
        started = time.thread_time()
        for _ in range(STEPS):
            shuffle.undo(shuffle.apply(vector))
        copies, permuting = 1000 * seconds / STEPS, 1000 * (time.thread_time() - started) / STEPS
        print(f"{name}: {vector.nbytes / 1e6:.1f} MB; CPU a step: {copies:.1f} ms to copy, {permuting:.1f} to permute")
