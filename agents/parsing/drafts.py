"""Reads a program out of an operator's reply."""

import re
from textwrap import dedent

from ...benchmarks import Program
from ...benchmarks.inputs import MAX_CODE_BYTES
from .edits import apply_edits, find_edits
from .replies import MAX_PROSE_CHARS, UnusableReply, json_objects

_JSON_KEYS = {
    "name": ("name", "alias"),
    "summary": ("summary_md", "summary"),
    "theory": ("theory_content", "theory"),
    "code": ("code_content", "code"),
}
_HEADING = re.compile(
    r"^(?:#{1,4} |\*\*)\**(name|summary|theory|code)(?:[:*]{1,3} ?|[ ]*$)", re.IGNORECASE | re.MULTILINE
)
_DEFINITION = re.compile(r"^(?:async def|def|class) \w", re.MULTILINE)
_MAX_BLOCKS = 50


def _cut_tag(text: str, tag: str) -> tuple[str, str]:
    """What is inside the tag, and the text without it."""
    before, _, rest = text.partition(f"<{tag}>")
    inside, closed, after = rest.partition(f"</{tag}>")
    return (inside.strip("\n"), before + after) if closed else ("", text)


def _python_blocks(text: str) -> tuple[list[str], str]:
    """The fenced blocks that may be Python, and the prose around them."""
    blocks, prose, block = [], [], []
    fence = language = ""
    for line in text.split("\n"):
        if not fence:
            if opening := re.fullmatch(r"(?:[^`]*[:.] )? {0,8}(```+|~~~+) ?([\w+-]*)[^`]*", line[:200]):
                fence, language, block = opening[1], opening[2].lower(), []
            else:
                prose.append(line)
        elif line.strip() == fence:
            if language in ("", "py", "python", "python3"):
                blocks.append(dedent("\n".join(block)))
            fence = ""
        else:
            block.append(line)
    return blocks, "\n".join(prose).strip()


def _sections(answer: str) -> dict[str, str]:
    for value, _ in json_objects(answer):
        found = {
            name: value[key] for name, keys in _JSON_KEYS.items() for key in keys if isinstance(value.get(key), str)
        }
        if "\n" in found.get("code", "") and "<summary>" not in answer:
            return dict.fromkeys(_JSON_KEYS, "") | found
    sections = {}
    for name in ("summary", "theory", "name"):
        sections[name], answer = _cut_tag(answer, name)
    return sections | {"code": answer}


def parse_program(answer: str, parent_code: str | None = None) -> Program:
    """A whole file, or search-and-replace edits to `parent_code`."""
    sections = _sections(answer)
    text = sections["code"].replace("\r\n", "\n")
    blocks, prose = _python_blocks(text)
    if edits := find_edits(text):
        if parent_code is None:
            raise UnusableReply("There is no single parent to edit. Send the whole file.")
        code, prose = apply_edits(parent_code, edits), prose.partition("<<<<<")[0]
    elif blocks:
        code = _the_program(blocks, parent_code or "")
    elif tagged := _cut_tag(text, "code")[0]:
        code, prose = dedent(tagged), ""
    elif re.search(r"^(?:def|class|import|from) \w+", text, re.MULTILINE) and _is_bare_code(text):
        code, prose = text, ""
    else:
        raise UnusableReply("The reply holds no code. Send the whole file in one closed ```python block.")
    if len(code.encode(errors="replace")) > MAX_CODE_BYTES or not code.strip():
        raise UnusableReply(f"The code must not be empty, nor longer than {MAX_CODE_BYTES:,} bytes.")
    sections = {"summary": prose} | _headed(prose) | {name: text for name, text in sections.items() if text}
    name, summary, theory = (sections.get(key, "").strip() for key in ("name", "summary", "theory"))
    if max(len(summary), len(theory)) > MAX_PROSE_CHARS:
        raise UnusableReply(f"The summary and the theory may each have at most {MAX_PROSE_CHARS:,} characters.")
    return Program(" ".join(name.split())[:80], code.strip("\n") + "\n", summary, theory)


def _is_bare_code(text: str) -> bool:
    return "```" not in text and bool(re.match(r"\s*(?:def |class |import |from |#|\"\"\"|\w+ = )", text))


def _the_program(blocks: list[str], parent_code: str) -> str:
    """Other blocks may quote the parent or the program, or show its use. Between two real ones we do not guess."""
    if len(blocks) > _MAX_BLOCKS:
        raise UnusableReply(f"The reply holds more than {_MAX_BLOCKS} code blocks. Send one: the whole file.")
    blocks = list(dict.fromkeys(block.strip("\n") for block in blocks))
    blocks = [block for block in blocks if block not in parent_code] or blocks
    blocks = [block for block in blocks if not any(block in other for other in blocks if other != block)]
    blocks = [block for block in blocks if _DEFINITION.search(block)] or blocks
    if len(blocks) > 1:
        raise UnusableReply(
            "The reply holds several programs, or parts of one. Send one ```python block: the whole file."
        )
    return blocks[0]


def _headed(prose: str) -> dict[str, str]:
    """Sections that have Markdown headings in place of tags."""
    _, *parts = _HEADING.split(prose)
    return {name.lower(): text.strip() for name, text in zip(parts[::2], parts[1::2], strict=True)}
