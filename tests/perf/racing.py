"""What racing saves, and how often it loses the node with the best mean.

    python tests/perf/racing.py [--nodes 60] [--stream valid] [--seed N] [--data FILE] [--streams 500]
    python tests/perf/racing.py --simulated [--streams 500]

The pool is the valid candidates of the stream that peers.py makes from the same options, after mHC-lite as the starting
node. Their losses are recorded once: by a `-same` arm of peers.py, or else here, in the sandbox. A stream is a shuffle
of the pool, and of the order of the seeds. `--simulated` draws 30 nodes with 5 seeds under each kind of noise instead.

It prints one JSON line for each pool.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median, stdev

import torch

sys.path.insert(1, str(Path(__file__).parents[1]))
from peer_bench.workload import SEEDS, Workload, add_arguments
from races import NOISES, shuffled, simulated, summary

from cliffguard.benchmarks import Evaluator, environment, load_task
from cliffguard.sandbox import open_sandbox


def record(workload, items):
    torch.set_num_threads(1)
    task = load_task("hyperconnection", workload.options)
    with (
        ThreadPoolExecutor(workload.cores) as pool,
        closing(open_sandbox("local", environment(task), slots=workload.cores, device="cpu")) as sandbox,
    ):
        score = Evaluator(task, sandbox).score
        trials = [[pool.submit(score, item.program.code, seed) for seed in SEEDS] for item in items]
        for item, futures in zip(items, trials, strict=True):
            outcomes = [future.result() for future in futures]
            if findings := [finding.message for outcome in outcomes for finding in outcome.findings]:
                pool.shutdown(wait=False, cancel_futures=True)
                raise SystemExit(f"{item.program.name} is labelled valid, but: {findings[0]}")
            workload.losses.update({item.key: [outcome.metric for outcome in outcomes]})
            print(f"Recorded {item.program.name}", flush=True)


def report(streams, **facts):
    print(json.dumps(facts | {name: round(value, 4) for name, value in summary(streams).items()}), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_arguments(parser)
    parser.add_argument("--streams", type=int, default=500, choices=range(1, 10_001), metavar="N")
    parser.add_argument("--simulated", action="store_true")
    args = parser.parse_args()
    if args.simulated:
        for noise in NOISES:
            for spread in (0, 1, 3):
                report(simulated(noise, spread, args.streams, args.seed), noise=noise, spread=spread)
        return
    workload = Workload(args)
    items = [item for item in workload.items.values() if item.label == "valid"]
    if missing := [item for item in items if item.key not in workload.losses.read()]:
        record(workload, missing)
    recorded = workload.losses.read()
    losses = [recorded[item.key] for item in items]
    report(shuffled(losses, args.streams, args.seed), pool=len(losses), seed_sd=round(median(map(stdev, losses)), 4))


if __name__ == "__main__":
    main()
