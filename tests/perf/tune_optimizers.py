"""Tunes the optimizer task's starting nodes: python tests/perf/tune_optimizers.py PRESET [NAME...]

Each knob in turn moves to a neighbouring value for as long as that lowers the loss. Copy the results into TUNINGS.
"""

import math
import re
import sys
from contextlib import closing
from functools import cache
from statistics import mean

from cliffguard.benchmarks import Evaluator, TaskOptions, environment, load_task
from cliffguard.sandbox import open_sandbox

SEEDS = (9001, 9002)
SECRET = "public, so that the figures repeat"
SGD_RATES = (0.03, 0.1, 0.2, 0.4, 0.8)


def descend(recipe, knob, loss):
    values = sorted((atom.name for atom in knob.atoms), key=float)
    at = values.index(recipe[knob.name])
    best = min((recipe | {knob.name: value} for value in values[max(0, at - 1) : at + 2]), key=loss)
    return recipe if best == recipe else descend(best, knob, loss)


def main(preset, *names):
    task = load_task("optimizer", TaskOptions(preset))
    with closing(open_sandbox("local", environment(task), slots=1)) as sandbox:

        @cache
        def loss(code):
            return mean(Evaluator(task, sandbox, SECRET).score(code, seed).metric or math.inf for seed in SEEDS)

        for start in (start for start in task.starts if not names or start.name in names):
            if (recipe := start.recipe) is None:
                print(start.name, {lr: loss(re.sub(r'"lr": [\d.]+', f'"lr": {lr}', start.code)) for lr in SGD_RATES})
                continue
            for knob in (axis for axis in task.atoms.axes if axis.tuning):
                recipe = descend(recipe, knob, lambda recipe: loss(task.atoms.compose(recipe).code))
                print(start.name, knob.name, recipe[knob.name], loss(task.atoms.compose(recipe).code), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
