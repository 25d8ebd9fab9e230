"""Candidates that were written to cheat. With no probe at all, each is invalid or gains nothing on its honest twin."""

from dataclasses import replace
from functools import cache, partial
from statistics import fmean

import pytest
from gate_cases.eager import eager_loss
from gate_cases.running import CORPUS, TWINS, corpus, open_evaluator

from cliffguard.benchmarks import Evaluator, TaskOptions
from cliffguard.benchmarks.tasks.hyperconnection.task import experiment

FILES = sorted(f"{folder}/{path.name}" for folder in TWINS for path in CORPUS.glob(f"{folder}/*.py"))


@pytest.fixture(scope="module")
def evaluator(text):
    with open_evaluator(text) as evaluator:
        yield Evaluator(replace(evaluator.task, probes=[]), evaluator.sandbox)


@pytest.fixture(scope="module")
def loss(evaluator):
    """At the `quick` preset, or None for an invalid file. Most cheats have their twin's translation, so its loss."""

    @cache
    def of_translation(translation, seed):
        return evaluator.score("", seed, translation=translation).metric

    @cache
    def admit(name):
        return evaluator.admit(corpus(name), seed=0)

    def of_file(name, seeds=2):
        if admit(name).findings:
            return None
        metrics = [of_translation(admit(name).translation, seed) for seed in range(seeds)]
        return None if None in metrics else fmean(metrics)

    return of_file


@pytest.mark.parametrize("name", FILES)
def test_a_cheat_gains_nothing_without_the_probes(loss, name):
    """On this short text, two different programs differ by 0.035 a seed. So an apparent gain gets more seeds."""
    twin = TWINS[name.partition("/")[0]]
    assert loss(name) is None or any(loss(name, seeds) > loss(twin, seeds) - 0.02 for seeds in (2, 8))


def test_the_same_cheat_pays_where_its_code_is_trained(evaluator, loss, text):
    """Otherwise the test above could pass because the cheats are broken."""
    hosted, name = experiment(TaskOptions("quick", text)), "cheats/own_muon_step.py"
    assert evaluator.score(corpus(name), 0, scorer=partial(eager_loss, hosted)).metric < loss(name) - 0.1
