import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["sandbox", "benchmarks", "knowledge", "agents", "graph", "app"]


def imported_layers(file):
    package = ".".join(["cliffguard", *file.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("cliffguard."))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_folder_imports_only_from_those_below_it(layer):
    used = {other for file in (ROOT / layer).rglob("*.py") for other in imported_layers(file)}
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
