"""A role as a config table, which is also how a run remembers it."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from ...benchmarks import InputError
from ...benchmarks.inputs import MAX_CODE_BYTES, read_text
from ..models.ensemble import Ensemble
from ..plugins import Member
from .base import Observer, Operator, Reviewer, Role, Takes


class RoleSettings(Member):
    kind: Literal["operator", "reviewer", "observer"] | None = None
    prompt: Path | None = None  # a file of instructions
    # The rest set the role's attribute of the same name.
    instructions: str | None = None
    model: Ensemble | None = None
    takes: Takes | None = None
    repairs: bool | None = None
    share: float | None = Field(default=None, ge=0)
    threshold: int | None = Field(default=None, ge=0, le=5)
    judges_soundness: bool | None = None
    prior_art: bool | None = None
    every: int | None = Field(default=None, ge=1)

    def anchor(self, folder: Path) -> None:
        super().anchor(folder)
        if self.prompt:
            self.prompt = (folder / self.prompt.expanduser()).resolve()
            if self.prompt.exists() or not self.instructions:  # a run keeps the text, in case the file goes
                self.instructions = read_text(self.prompt, MAX_CODE_BYTES)
        elif self.instructions:
            self.prompt = None  # they replace a file that the run had

    def attributes(self) -> dict[str, Any]:
        return self.model_dump(include=_ATTRIBUTES, exclude_none=True)


_ATTRIBUTES = RoleSettings.model_fields.keys() & {*dir(Operator), *dir(Reviewer), *dir(Observer)}


def check_attributes(role: Role) -> None:
    """What a class sets faces the same checks as what a table sets."""
    if not isinstance(role, Operator | Reviewer | Observer):
        raise InputError(f"Role {role.name!r} must be an Operator, a Reviewer or an Observer.")
    if re.fullmatch(r"\S+\.(md|txt)", str(role.instructions)):
        raise InputError(f"Role {role.name!r}: `instructions` is the text itself. To name a file, use `prompt`.")
    # A misspelt attribute would silently leave a gate open.
    own = [name for name in dir(role) if not hasattr(Reviewer, name)]
    for key in ("threshold", "judges_soundness", "prior_art") if isinstance(role, Reviewer) else ():
        if not getattr(role, key) and (typos := get_close_matches(key, own, cutoff=0.85)):
            raise InputError(f"Role {role.name!r} sets {typos[0]!r}. Did you mean {key!r}?")
    try:
        RoleSettings(**{key: getattr(role, key) for key in _ATTRIBUTES if hasattr(role, key)})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"Role {role.name!r}, {first['loc'][0]}: {first['msg']}.") from error
