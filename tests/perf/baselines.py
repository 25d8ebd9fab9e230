"""The plain residual network and the three baselines at the `cpu` preset, against the mHC-lite authors' code.

    python tests/perf/baselines.py [--data tinyshakespeare.txt] [--seed N]

Scores the whole last 10% of Tiny Shakespeare, sealed, in windows of 65 characters. Exits with 1 if a loss is off.
"""

import argparse
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from cliffguard.benchmarks import Candidate, TaskOptions, environment
from cliffguard.benchmarks.tasks.hyperconnection.atoms import BASELINES
from cliffguard.benchmarks.tasks.hyperconnection.cell_graph import models
from cliffguard.benchmarks.tasks.hyperconnection.task import experiment, task
from cliffguard.benchmarks.tasks.hyperconnection.translation import as_argument
from cliffguard.sandbox import open_sandbox

# The authors' code in fp32; the mean where two seeds were run. Their plain residual has logits a quarter the size.
REFERENCE = {"plain residual": None, "HC": 1.832, "mHC": 1.835, "mHC-lite": 1.834}
TOLERANCE = 0.03


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)

    options = TaskOptions("cpu", args.data)
    hosted = experiment(options)
    if hosted.text.name != "Tiny Shakespeare":
        parser.error("The reference losses are for Tiny Shakespeare.")
    text = replace(hosted.text, validation=torch.cat([hosted.text.validation, hosted.text.test]))
    print(f"Seed {args.seed}, trained in {hosted.training.precision}.")
    print("| Model | Sealed loss | Reference | Difference |\n|---|---|---|---|")

    differences, built_in, hosted = [], task(options), replace(hosted, text=text)
    with closing(open_sandbox("local", environment(built_in), slots=1, device="cpu")) as sandbox:
        for name, reference in REFERENCE.items():
            code = BASELINES[name].code if name in BASELINES else ""
            with sandbox.slot() as slot:
                candidate = Candidate(slot, code, args.seed, "validation", hosted.timeout, translate=built_in.translate)
                build = ("routed", as_argument(candidate.translation)) if code else ("plain",)
                loss = hosted.score(candidate, f"{models.__name__}:{build[0]}", *build[1:]).metric
            if reference:
                differences.append(loss - reference)
            compared = f"{reference:.3f} | {loss - reference:+.3f}" if reference else "|"
            print(f"| {name} | {loss:.3f} | {compared} |", flush=True)
    return int(not all(abs(difference) <= TOLERANCE for difference in differences))


if __name__ == "__main__":
    sys.exit(main())
