"""Reads what a folder's own settings say about its task. None of its code runs for that."""

import ast
import math
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..inputs import InputError, read_text
from .source import parsed

_MAX_BYTES = 1_000_000


@dataclass
class FolderConfig:
    files: list[str] = field(default_factory=list)  # that were read
    description: str = ""
    language: str = ""
    program: str = ""
    evaluator: str = ""
    timeout: float = 300.0  # for each stage
    thresholds: list[float] = field(default_factory=list)  # that a stage must reach for the next; none without stages
    features: list[str] = field(default_factory=list)  # metrics that describe a program, and are no part of its score
    arguments: list[str] = field(default_factory=list)
    model_flags: str = ""  # that would use its model
    not_taken: list[str] = field(default_factory=list)


def read_config(folder: Path, named: str | None, is_sky: bool) -> FolderConfig:
    """`named` is a YAML file of the folder. By default it is config.yaml, or else the first that is named like one."""
    yaml_file, launcher = folder / named if named else _default_yaml(folder), folder / "run_evo.py"
    settings = _yaml_settings(yaml_file) if yaml_file else {}
    if launcher.is_file():
        settings |= _launcher_settings(launcher)
    files = [file for file in (yaml_file, launcher) if file and file.is_file()]
    try:
        config = _taken(settings, folder, is_sky)
    except (TypeError, ValueError) as error:
        raise InputError(f"{' or '.join(map(str, files))}: {error}") from None
    config.files = [file.relative_to(folder).as_posix() if file.is_relative_to(folder) else str(file) for file in files]
    return config


def _default_yaml(folder: Path) -> Path | None:
    files = sorted(
        [*folder.glob("*"), *folder.glob("configs/*")], key=lambda file: (len(file.parts), file.stem.lower())
    )
    files = [file for file in files if file.suffix.lower() in (".yaml", ".yml") and file.is_file()]
    likely = [file for file in files if re.search("config|shinka", file.relative_to(folder).as_posix(), re.IGNORECASE)]
    return next(iter(likely), None)


def _yaml_settings(file: Path) -> dict[str, Any]:
    """By dotted name, two levels deep."""
    import yaml

    try:
        table = yaml.safe_load(read_text(file, _MAX_BYTES)) or {}
    except (yaml.YAMLError, RecursionError) as error:
        place = getattr(error, "problem_mark", None)  # its message would quote the line, which may hold a key
        raise InputError(f"{file} is not valid YAML{f' (line {place.line + 1})' if place else ''}.") from None
    if not isinstance(table, dict):
        raise InputError(f"{file} must hold settings, such as `evaluator:`, and not a {type(table).__name__}.")
    settings = {}
    for name, value in table.items():
        inner = value.items() if isinstance(value, dict) else [("", value)]
        settings |= {f"{name}.{key}".strip("."): item for key, item in inner if item is not None}
    return settings


def _launcher_settings(file: Path) -> dict[str, Any]:
    """ShinkaEvolve's settings stand in the script that launches it. Those that are computed are not taken."""
    if not (module := parsed(text := read_text(file, _MAX_BYTES))).body and re.search(r"(?m)^\s*[^#\s]", text):
        raise InputError(f"{file} is not valid Python, so its settings cannot be read.")
    variables = {
        target.id: node.value
        for node in ast.walk(module)
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    return {name: value for name, node in _launcher_nodes(module) if (value := _constant(node, variables)) is not None}


def _launcher_nodes(module: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    tables = {"EvolutionConfig": "evo_config", "JobConfig": "job_config", "DatabaseConfig": "db_config"}
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)):
                for table in (table for ending, table in tables.items() if called.endswith(ending)):
                    yield from ((f"{table}.{keyword.arg}", keyword.value) for keyword in node.keywords if keyword.arg)
            case ast.Assign(targets=[ast.Subscript(ast.Subscript(slice=ast.Constant(table)), ast.Constant(key))]):
                yield f"{table}.{key}", node.value


def _constant(node: ast.expr, variables: Mapping[str, ast.expr]) -> Any:
    """Of text that is partly computed, the fixed parts. Of a path, the last part."""
    match node:
        case ast.Name(id=name) if name in variables:
            return _constant(variables[name], {key: value for key, value in variables.items() if key != name})
        case ast.BinOp(left, ast.Add(), right):
            return (
                "".join(part for side in (left, right) if isinstance(part := _constant(side, variables), str)) or None
            )
        case ast.JoinedStr(parts):
            inner = (part.value if isinstance(part, ast.FormattedValue) else part for part in parts)
            return "".join("..." if (value := _constant(part, variables)) is None else str(value) for part in inner)
        case ast.BinOp(_, ast.Div(), inner) | ast.Call(
            ast.Name("str" | "dedent") | ast.Attribute(attr="dedent"), [inner]
        ):
            return _constant(inner, variables)
        case ast.Call(ast.Attribute(inner, "strip"), []):
            return _constant(inner, variables)
        case ast.Call(ast.Name("dict"), [], keywords):
            return {keyword.arg: _constant(keyword.value, variables) for keyword in keywords}
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None


def _taken(settings: dict[str, Any], folder: Path, is_sky: bool) -> FolderConfig:
    left = dict(settings)

    def take(kind: Any, default: Any, *names: str) -> Any:
        for name, value in [(name, left.pop(name)) for name in names if name in left]:
            if not isinstance(value, kind):
                raise ValueError(f"`{name}` cannot be {value!r:.80}.")
            return value
        return default

    description = take(str, "", "prompt.system_message", "evo_config.task_sys_msg")
    templates = folder / take(str, "", "prompt.template_dir")
    if re.fullmatch(r"[\w-]{0,100}(\.txt)?", description, re.ASCII):  # it may name a template
        template = templates / f"{description.removesuffix('.txt') or 'system_message'}.txt"
        description = read_text(template, _MAX_BYTES) if template.is_file() else description
    thresholds = take(list, [0.3, 0.6] if is_sky else [0.5, 0.75, 0.9], "evaluator.cascade_thresholds")
    extra = take(dict, {}, "job_config.extra_cmd_args")
    return FolderConfig(
        description=description.strip(),
        language=take(str, "", "language", "evo_config.language"),
        program=take(str, "", "evo_config.init_program_path"),
        evaluator=take(str, "", "job_config.eval_program_path"),
        timeout=_seconds(take(int | float | str, 360 if is_sky else 300, "evaluator.timeout", "job_config.time")),
        thresholds=[_threshold(item) for item in thresholds]
        if take(bool, True, "evaluator.cascade_evaluation")
        else [],
        features=[name for name in take(list, [], "database.feature_dimensions") if isinstance(name, str)],
        arguments=[word for name, value in extra.items() for word in (f"--{name}", str(value))],
        model_flags=_model_flags(settings),
        not_taken=_grouped(left, settings),
    )


def _threshold(value: Any) -> float:
    with suppress(TypeError, ValueError):
        return float(value)
    raise ValueError("`evaluator.cascade_thresholds` must be a list of numbers.")


def _seconds(value: float | str) -> float:
    """From a number, or HH:MM:SS."""
    with suppress(ValueError, OverflowError):
        seconds = sum(float(part) * 60**place for place, part in enumerate(reversed(str(value).split(":"))))
        if 0 < seconds < math.inf:
            return seconds
    raise ValueError(f"The timeout must be a number of seconds above 0, or HH:MM:SS, and not {value!r:.80}.")


def _model_flags(settings: Mapping[str, Any]) -> str:
    model = settings.get("llm.primary_model") or settings.get("llm.models") or settings.get("evo_config.llm_models")
    model = model[0] if isinstance(model, list) else model
    model = model.get("name") if isinstance(model, dict) else model
    url = settings.get("llm.api_base")
    is_plain = isinstance(url, str) and re.fullmatch(r"https?://[\w.:/-]+", url)  # with no key in it
    if not isinstance(model, str):
        return ""
    flags = shlex.join(["--model", model, *(["--base-url", str(url)] if is_plain else [])])
    return flags + ", and --api-key-env with the variable that holds that server's key" * bool(is_plain)


def _grouped(left: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """A table of which nothing was taken is named once."""
    partly_taken = {name.partition(".")[0] for name in settings.keys() - left.keys()}
    names = (name if name.partition(".")[0] in partly_taken else name.partition(".")[0] for name in left)
    return list(dict.fromkeys(name.removeprefix("evo_config.") for name in names))
