"""Starts one of this package's modules in another Python, which needs no file of ours."""

import json
from importlib.resources import files
from typing import Any

PACKAGE = __name__.rpartition(".")[0]
Sources = dict[str, str]


def read_sources(*names: str) -> Sources:
    """The guest folder, and these modules beside it."""
    root = files(PACKAGE)
    guest = [f"guest.{file.name[:-3]}" for file in (root / "guest").iterdir() if file.name.endswith(".py")]
    return {
        f"{PACKAGE}.{name}": root.joinpath(*f"{name}.py".split(".", name.count("."))).read_text(encoding="utf-8")
        for name in (*guest, *names)
        if "__init__" not in name
    }


def launch(sources: Sources, module: str, /, **arguments: Any) -> tuple[list[str], bytes]:
    """Arguments for Python, and what to write to its standard input, so that it runs `module.main(**arguments)`."""
    order = json.dumps({"sources": sources, "module": f"{PACKAGE}.{module}", "arguments": arguments}).encode()
    return ["-B", "-P", "-u", "-c", sources[f"{PACKAGE}.guest.importer"], str(len(order))], order
