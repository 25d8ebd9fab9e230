import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["sandbox", "benchmarks", "knowledge", "agents", "graph", "app"]


def module_name(file):
    return ".".join(["cliffguard", *file.relative_to(ROOT).with_suffix("").parts]).removesuffix(".__init__")


MODULES = {module_name(file): file for layer in LAYERS for file in (ROOT / layer).rglob("*.py")}


def imports(file):
    """Our modules that a file names anywhere: also inside a function, or only for its types."""
    package = ".".join(["cliffguard", *file.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [name if (name := f"{module}.{alias.name}") in MODULES else module for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name for name in names if name in MODULES)


def test_there_is_no_import_circle():
    graph = {name: set(imports(file)) for name, file in MODULES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_two_classes_share_a_name():
    trees = (ast.parse(file.read_text()) for file in MODULES.values())
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_below_it(layer):
    used = {other.split(".")[1] for file in (ROOT / layer).rglob("*.py") for other in imports(file)}
    assert layer in used
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


def python(source):
    return subprocess.run([sys.executable, "-I", "-c", source], capture_output=True, text=True)


def test_gates_and_scoring_import_on_a_bare_machine():
    result = python(
        "import sys\n"
        "for name in 'pydantic jinja2 scipy rich docker ray chromadb langgraph tenacity filelock'.split():\n"
        "    sys.modules[name] = None\n"
        "import cliffguard.sandbox.backends.local, cliffguard.benchmarks.probes\n"
        "import cliffguard.benchmarks.tasks.hyperconnection.task, cliffguard.benchmarks.tasks.optimizer.task"
    )
    assert result.returncode == 0, result.stderr


def test_reading_a_run_loads_nothing_heavy():
    result = python(
        "import sys, cliffguard.app.commands.showing, cliffguard.graph\n"
        "print({'torch', 'chromadb', 'langgraph', 'langchain_core', 'docker', 'agents', 'graph'} & set(sys.modules))"
    )
    assert result.stdout.strip() == "set()", result.stderr


def test_torch_is_loaded_only_for_a_task_or_a_program_that_uses_it():
    result = python(
        "import sys\n"
        "from cliffguard.benchmarks import Evaluator, Task, environment\n"
        "from cliffguard.sandbox import open_sandbox\n"
        'code = \'import sys\\ndef loaded(): return int("tor" + "ch" in sys.modules)\\n\'\n'
        "task = Task(preamble='.', starts=code, direction='min', score=lambda candidate: candidate.call('loaded'))\n"
        "evaluator = Evaluator(task, open_sandbox('local', environment(task), slots=1))\n"
        "programs = [code, code + 'assert __import__(\"tor\" + \"ch\").ones(2).sum() == 2', code + '# torch']\n"
        "print([evaluator.score(program, 0).metric for program in programs], 'torch' in sys.modules)"
    )
    assert result.stdout.strip() == "[0.0, 1.0, 1.0] False", result.stderr
