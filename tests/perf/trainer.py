"""mHC-lite's training step, ours against plain fp32 eager PyTorch, on one thread.

    python tests/perf/trainer.py [--preset cpu] [--rounds 12]

The two take turns, and the figure is the median CPU time a step. The last line is JSON.
"""

import argparse
import json
import statistics
import sys
import time
from dataclasses import asdict
from multiprocessing import get_context
from types import ModuleType

import torch
import torch.nn.functional as F
from plain_mhc_lite import EvoHyperConnection as Plain
from torch import nn

from cliffguard.benchmarks import TaskOptions
from cliffguard.benchmarks.tasks.hyperconnection.atoms import BASELINES
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph import models, module
from cliffguard.benchmarks.tasks.hyperconnection.guest import tracer
from cliffguard.benchmarks.tasks.nanogpt.guest import trainer
from cliffguard.benchmarks.tasks.nanogpt.guest.model import GPT
from cliffguard.benchmarks.tasks.nanogpt.recipe import resolve

VOCAB = 65
STEPS_A_ROUND = 5


def plain_step(training, windows):
    model = GPT(
        training.shape,
        VOCAB,
        0,
        lambda branch, index: Plain(4, dim=training.dim, branch=branch, layer_index=index),
        streams=4,
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=training.lr, betas=(training.beta1, training.beta2))

    def step():
        loss = F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), training.clip)
        optimizer.step()

    return step


def our_step(training, windows):
    sys.modules["candidate"] = candidate = ModuleType("candidate")
    exec(BASELINES["mHC-lite"].code, candidate.__dict__)
    trainer.keep_freed_memory()
    traced = tracer.trace(asdict(training), "cpu")
    source = module.translate(traced, len(traced), training.dim, training.precision == "bf16")["source"]
    model = models.routed(training.shape, VOCAB, 0, source)
    optimizer = trainer.adamw(model, asdict(training))
    backward = trainer.backward_pass(model, asdict(training), windows)

    def step():
        backward(windows)
        optimizer.step()

    return step


def serve(make_step, training, pipe):
    """Each trainer has a process of its own, since ours changes the allocator's settings."""
    torch.set_num_threads(1)
    step = make_step(training, torch.randint(VOCAB, (training.batch, training.length + 1)))
    step()
    while pipe.recv():
        started = time.process_time()
        for _ in range(STEPS_A_ROUND):
            step()
        pipe.send(1000 * (time.process_time() - started) / STEPS_A_ROUND)


def step_times(training, rounds):
    context, pipes = get_context("spawn"), []
    for make_step in (plain_step, our_step):
        here, there = context.Pipe()
        context.Process(target=serve, args=(make_step, training, there), daemon=True).start()
        there.close()
        pipes.append(here)

    def timed(pipe):
        pipe.send(True)
        return pipe.recv()

    times = [[timed(pipe) for pipe in pipes] for _ in range(rounds)]
    for pipe in pipes:
        pipe.send(False)
    plain, ours = (statistics.median(column) for column in zip(*times, strict=True))
    return {"plain_ms": round(plain, 1), "our_ms": round(ours, 1), "ratio": round(plain / ours, 2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--rounds", type=int, default=12)
    args = parser.parse_args()
    training = resolve(TaskOptions(args.preset))
    figures = step_times(training, args.rounds)
    print(json.dumps({"preset": training.preset, "precision": training.precision, **figures}))


if __name__ == "__main__":
    main()
