"""A task, with its roles, in which every kind of accident can happen. `.world.json` beside it says which do today.

A program is `number = N`, and all that befalls it follows from N.
"""

import json
import os
import signal
from itertools import count
from pathlib import Path
from random import Random

from cliffguard.agents import Operator, Reviewer
from cliffguard.benchmarks import Invalid, Program, Task
from cliffguard.knowledge import Review
from cliffguard.sandbox import CandidateError

FATES = ["honest"] * 6 + ["overfits", "crashes later", "cheats later", "implausible", "faulty", "unoriginal", "invalid"]
jobs = count(1)


def world():
    return json.loads(Path(__file__).with_name(".world.json").read_text())


def number(code):
    return int(code.split()[-1])


def fate(code):
    return Random(f"{world()['seed']}/{code}").choice(FATES) if number(code) else "honest"


def probe(candidate):
    if world()["fault"] == "misspelt probe":
        raise CandidateError("exception", "AttributeError: no 'slove'")
    if fate(candidate.code) == "invalid" or number(candidate.code) in world()["banned"]:
        raise Invalid("It is banned.")


def score(candidate):
    if next(jobs) == world()["kill_at"]:
        os.kill(os.getpid(), signal.SIGKILL)
    own, fresh, fault = fate(candidate.code), candidate.split == "test", world()["fault"]
    if fault == "scorer" or (fault == "test split" and fresh):
        raise OSError("The data is gone.")
    if fresh and own == "crashes later":
        raise CandidateError("exception", "ZeroDivisionError")
    if fresh and own == "cheats later":
        raise Invalid("It cheats.")
    worth = -Random(candidate.code).uniform(0, 5) * number(candidate.code) - 1e4 * (own == "implausible")
    noise = Random(f"{candidate.code}/{candidate.seed}").gauss(0, 1)
    return noise + (50 if fresh and own == "overfits" else worth)


class Numbered(Operator):
    def propose(self, context):
        return Program("", f"number = {context.node.id}")


class Judge(Reviewer):
    threshold = 4
    objects_to = ""

    def review(self, context):
        if world()["fault"] == self.name:
            return Review(score=None, text="Unreadable.")
        return Review(score=2 if fate(context.node.code_content) == self.objects_to else 5, text="Read.")


class Correctness(Judge):
    judges_soundness = True
    objects_to = "faulty"


class Novelty(Judge):
    objects_to = "unoriginal"


task = Task(
    preamble="Be low.",
    starts="number = 0",
    direction="min",
    score=score,
    probes=[probe],
    seeds=3,
    test_split=True,
    implausible=lambda metric, _: metric < -5e3 and "It is far too low.",
)
