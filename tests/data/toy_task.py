"""A task that takes no time: `value()` returns its own score. Lower is better, and negative is usual."""

from cliffguard.benchmarks import Atom, Atoms, Axis, Invalid, Program, Task


def compose(recipe):
    number = -int(recipe["tens"] + recipe["ones"])
    return Program(f"minus {-number}", f"def value():\n    return {number}\n", f"Returns {number}.")


def honest(candidate):
    if "CHEAT" in candidate.code:
        raise Invalid("It cheats.")


digits = [Atom(str(digit), f"The digit {digit}.") for digit in range(10)]
task = Task(
    name="toy",
    preamble="Write `value()`, which returns a low number.",
    starts=[Program("zero", "def value():\n    return 0\n", "Returns zero.")],
    metric="value",
    direction="min",
    score=lambda candidate: float(candidate.array("value", shape=())),
    probes=[honest],
    implausible=lambda metric, baselines: "It is far too low." if metric < min(baselines) - 1e6 else None,
    atoms=Atoms([Axis("tens", digits), Axis("ones", digits, tuning=True)], compose),
    needs_originality=True,
    timeout=20,
)
