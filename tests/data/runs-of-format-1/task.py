"""The task of the runs beside this file. They hold its digest, so it must not change."""

from random import Random

from cliffguard.benchmarks import Program, Task


def score(candidate):
    return float(candidate.array("value", shape=())) + Random(f"{candidate.code}{candidate.seed}").gauss(0, 0.01)


task = Task(
    name="noisy",
    preamble="Write `value()`, which returns a low number.",
    starts=[Program("zero", "def value():\n    return 0\n", "Returns zero.")],
    direction="min",
    score=score,
    seeds=3,
    test_split=True,
    implausible=lambda metric, baselines: "It is far too low." if metric < -1e6 else None,
)
