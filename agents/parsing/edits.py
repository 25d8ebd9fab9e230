"""Search-and-replace edits, which cost fewer tokens than a whole file."""

import re
from collections.abc import Sequence
from textwrap import dedent, indent

from ...benchmarks.languages.python import parses
from .replies import UnusableReply

Edit = tuple[str, str]
MAX_EDITS = 100


def find_edits(text: str) -> list[Edit]:
    edits = []
    for block in re.split(r"^<{5,9} ?SEARCH[ \t]*\n", text, flags=re.MULTILINE)[1:]:
        body, *closed = re.split(r"^>{5,9} ?REPLACE", block, maxsplit=1, flags=re.MULTILINE)
        parts = re.split(r"^={5,9}[ \t]*\n", body, flags=re.MULTILINE)
        if not closed or len(parts) != 2:
            raise UnusableReply(f"Edit {len(edits) + 1} needs one ======= line and a closing >>>>>>> REPLACE line.")
        edits.append((parts[0].removesuffix("\n"), parts[1].removesuffix("\n")))
    if len(edits) > MAX_EDITS:
        raise UnusableReply(f"That is more than {MAX_EDITS} edits. Send the whole file.")
    return edits


def apply_edits(code: str, edits: Sequence[Edit]) -> str:
    """All edits apply, each at exactly one place, or none does."""
    edited = code
    for number, (old, new) in enumerate(edits, 1):
        if result := _apply(edited, old, new):
            edited = result
        else:
            raise UnusableReply(
                f"The SEARCH text of edit {number} occurs {edited.count(old) if old.strip() else 0} times in the code, "
                "and must occur exactly once. No edit was applied. Send them all again, or send the whole file."
            )
    if parses(code) and not parses(edited):
        raise UnusableReply("With these edits the code is not valid Python. Check the indentation, or send it whole.")
    return edited


def _apply(code: str, old: str, new: str) -> str | None:
    """Whole lines as they are; else whole lines, however indented; else part of a line."""
    if not old.strip():
        return None
    lines, wanted = code.split("\n"), old.split("\n")
    for normal in (str, str.strip):
        text, target = ("\n".join(["", *map(normal, part), ""]) for part in (lines, wanted))
        if (first := text.find(target)) >= 0 and text.find(target, first + 1) < 0:
            start = text.count("\n", 0, first)
            found = lines[start : start + len(wanted)]
            lines[start : start + len(wanted)] = [new if found == wanted else _reindented(new, old, "\n".join(found))]
            return "\n".join(lines)
    return code.replace(old, new) if code.count(old) == 1 else None


def _reindented(new: str, old: str, found: str) -> str:
    new, old = new.expandtabs(4), old.expandtabs(4)
    return indent(dedent(new), " " * max(0, _margin(found) + _margin(new) - _margin(old)))


def _margin(text: str) -> int:
    return min((len(line) - len(line.lstrip()) for line in text.split("\n") if line.strip()), default=0)
