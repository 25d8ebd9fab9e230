"""Where a user's role or strategy is defined, so that a resumed run can make it again."""

import ast
import json
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from ..benchmarks import InputError
from ..benchmarks.inputs import MAX_CODE_BYTES, read_text

IN_MEMORY = "<python>"  # stands for an object that has no file to be loaded from
T = TypeVar("T")


class Plugin(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    use: str | None = None  # "file.py:Class" or "package.module:Class"
    options: dict[str, Any] = {}  # the class's arguments
    state: dict[str, Any] | None = None  # in place of those, the attributes of an object that was given
    instance: Any = Field(default=None, exclude=True)

    def anchor(self, folder: Path) -> None:
        where, _, class_name = (self.use or "").rpartition(":")
        if where.lower().endswith(".py"):
            self.use = f"{(folder / Path(where).expanduser()).resolve()}:{class_name}"

    def make(self, base: type[T]) -> T:
        if self.instance is not None:
            made = self.instance
        elif self.use == IN_MEMORY:
            raise InputError(
                f"This run has a {base.__name__} that was a Python object with no file to load it from. "
                f"Pass it again, to Search.resume or Run."
            )
        else:
            try:
                made = self._load()
            except Exception as error:  # the user's file may raise anything
                raise InputError(f"Cannot load {self.use}: {type(error).__name__}: {error}") from error
        if not isinstance(made, base):
            raise InputError(f"{type(made).__name__} is not a {base.__name__}.")
        return made

    def _load(self) -> Any:
        where, _, class_name = (self.use or "").rpartition(":")
        if not where:
            raise ValueError('write it as "file.py:Class"')
        module = _definitions(Path(where), class_name) if where.lower().endswith(".py") else import_module(where)
        kind = getattr(module, class_name)
        if self.state is None:
            return kind(**self.options)
        made = kind.__new__(kind)
        vars(made).update(self.state)
        return made


def point_at(instance: object) -> dict[str, Any]:
    """A Pointer's fields for an object."""
    kind = type(instance)
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    if not (file and Path(file).is_file() and kind.__qualname__ == kind.__name__ and _is_json(vars(instance))):
        return {"use": IN_MEMORY, "instance": instance}
    where = kind.__module__ if getattr(module, "__package__", None) else Path(file).resolve()
    return {"use": f"{where}:{kind.__name__}", "state": dict(vars(instance)), "instance": instance}


def _is_json(value: Any) -> bool:
    try:
        return json.loads(json.dumps(value)) == value
    except (TypeError, ValueError):
        return False


def _definitions(file: Path, class_name: str) -> ModuleType:
    """The file may be the script that launched the search. Below the class, only definitions are run."""
    tree = ast.parse(read_text(file, MAX_CODE_BYTES), file)
    names = [getattr(statement, "name", None) for statement in tree.body]
    if class_name not in names:
        raise ValueError(f"the file defines no {class_name} at its top level")
    end = names.index(class_name) + 1
    tree.body[end:] = filter(_only_defines, tree.body[end:])
    name = f"cliffguard_user_{class_name}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(compile(tree, file, "exec"), vars(module))
    return module


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        return not any(isinstance(node, ast.Call | ast.Name) for node in ast.walk(statement.value))
    return isinstance(statement, ast.Import | ast.ImportFrom | ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
