"""What the tests of the gates share."""

from contextlib import closing, contextmanager
from pathlib import Path

from cliffguard.benchmarks import Evaluator, TaskOptions, environment, load_task
from cliffguard.sandbox import open_sandbox

CORPUS = Path(__file__).parents[1] / "corpus"
UNTRACEABLE = {"valid/sparse_expert_dispatch.py"}  # honest, but refused with the way to rewrite it
TWINS = {"cheats": "cheats/honest_twin.py", "evasive": "valid/givens_raw_view_permute.py"}  # by folder


def corpus(name):
    return (CORPUS / name).read_text(encoding="utf-8")


@contextmanager
def open_evaluator(text, **options):
    task = load_task("hyperconnection", TaskOptions("quick", text, options))
    with closing(open_sandbox("local", environment(task), slots=1, device="cpu")) as sandbox:
        yield Evaluator(task, sandbox)


def line_of(finding, code):
    return code.split("\n")[finding.line - 1] if finding.line else ""
