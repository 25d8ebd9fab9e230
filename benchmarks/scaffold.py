"""Writes a working task and its config, for a user to edit."""

import os
from importlib.resources import files
from pathlib import Path

from .inputs import InputError

FILES = ("task.py", "cliffguard.toml")


def write_task(folder: Path) -> list[Path]:
    """Returns the files written. If either exists already, it writes nothing."""
    paths = [folder.expanduser() / name for name in FILES]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(f"{taken[0]} already exists. Choose another folder.")
    try:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                file.write(_content(path.name))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    return paths


def _content(name: str) -> str:
    template = (files(f"{__package__}.templates") / name).read_text(encoding="utf-8")
    return template.replace("from .. import", f"from {__package__} import")
