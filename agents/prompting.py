"""Renders prompts from Markdown templates, which users may override."""

import hashlib
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import jinja2

from ..benchmarks import Finding, InputError, Task
from ..benchmarks.inputs import MAX_CODE_BYTES, read_text, unknown
from ..benchmarks.languages.python import without_comments
from ..knowledge import NodeSummary, Standings
from ..knowledge.texts import well_formed

Mode = Literal["theory_code", "code_only"]
_BUILT_IN = Path(__file__).parent / "prompts"
_LEADERS, _RECENT, _TALLIED = 5, 12, 200


def as_data(text: str, label: str) -> str:
    """Fence untrusted text. The tag holds the text's own digest, so the text cannot close it."""
    tag = "data-" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return f'<{tag} of="{label}">\n{text.rstrip()}\n</{tag}>'


def _numbered(code: str) -> str:
    return "\n".join(f"{number:3} {line}" for number, line in enumerate(code.split("\n"), 1) if line.strip())


def finding_text(finding: Finding) -> str:
    """A finding in full, for a model or a terminal."""
    line = f" (line {finding.line})" if finding.line else ""
    parts = [f"{finding.check}{line}: {finding.message[:4000]}", finding.traceback[-4000:].rstrip()]
    if finding.dependency_map:
        axis = finding.map_axis
        parts.append(f"Dependency map: a row is an output {axis}, a column an input {axis}, and # a dependency.")
        parts += ["".join("#" if cell > 0 else "." for cell in row[:32]) for row in finding.dependency_map[:32]]
    return "\n".join(filter(None, parts))


def history(standings: Standings, island: int) -> dict[str, Any]:
    """What was tried, in a size that does not grow with the run."""

    def known(entry: NodeSummary) -> bool:
        return entry.status != "pending" and (entry.is_start or entry.island == island)

    recent = list(islice(filter(known, reversed(standings.entries)), _TALLIED))
    return {
        "leaders": list(islice(filter(known, standings.ranked()), _LEADERS)),
        "recent": recent[:_RECENT],
        "rejections": Counter(entry.stopped_by for entry in recent if entry.stopped_by).most_common(6),
    }


class Prompts:
    def __init__(self, task: Task, mode: Mode, overrides: Path | None, seeds: int) -> None:
        sources = {path.name: path.read_text(encoding="utf-8") for path in _BUILT_IN.glob("*.md")}
        if overrides:
            files = [path for path in overrides.glob("*") if path.suffix.lower() == ".md"]
            if not files:
                raise InputError(f"The prompts folder {overrides} holds no .md file.")
            for path in files:
                if path.name.lower() not in sources:
                    raise unknown("prompt template", path.name, sources)
                sources[path.name.lower()] = read_text(path, MAX_CODE_BYTES)
        self._jinja = jinja2.Environment(
            loader=jinja2.DictLoader(sources), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        self._jinja.filters.update(
            data=as_data, numbered=_numbered, without_comments=without_comments, finding=finding_text
        )
        self._jinja.globals.update({"task": task, "mode": mode, "seeds": seeds})
        self.system = self.render("system.md")  # the same for every role and node, so that providers can cache it
        for name in sources:
            self._template(name)

    def _template(self, name: str) -> jinja2.Template:
        try:
            return self._jinja.get_template(name)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"Prompt template {name}, line {error.lineno}: {error.message}") from error

    def render(self, template: str, /, **values: Any) -> str:
        try:
            return well_formed(self._template(template).render(values)).strip()
        except jinja2.TemplateError as error:
            raise InputError(f"Prompt template {template}: {error.message}") from error
