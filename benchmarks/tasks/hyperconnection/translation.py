"""From a candidate's source to the module that is scored. The two meet only as data: a traced graph."""

from dataclasses import asdict

import numpy as np

from ...candidate import Candidate
from ...findings import Finding, Invalid
from ..nanogpt.experiment import faults_of_ours
from ..nanogpt.recipe import Training
from . import cell_graph, guest

TRACER = f"{guest.__name__}.tracer:trace"
TRANSLATOR = f"{cell_graph.__name__}.module:translate"


def translate(training: Training, candidate: Candidate) -> str:
    """Traces the candidate in one process, and checks the graph in another, which never holds its code."""
    with candidate.fresh(timeout=source_timeout(training)) as tracer:
        traced = tracer.call(TRACER, asdict(training), candidate.device)
    with candidate.resident() as reader, faults_of_ours("Reading a traced graph", blameable="memory"):
        reply = reader.call(TRANSLATOR, traced, 2 * training.layers, training.dim, training.precision == "bf16")
    if "source" in reply:
        return reply["source"].tobytes().decode()
    line = reply["line"] if 0 < (reply["line"] or 0) <= candidate.code.count("\n") + 1 else None
    raise Invalid(Finding(reply["check"], reply["message"], line=line))


def as_argument(source: str) -> np.ndarray:
    """A generated module can be larger than the text that one call may carry."""
    return np.frombuffer(source.encode(), np.uint8)


def source_timeout(training: Training) -> float:
    """Seconds for a process that runs the candidate's own code. It is there to end a loop that never would."""
    return 120 + training.layers * training.batch * training.length * training.dim**2 / 1e6
