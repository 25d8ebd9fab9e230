import ast
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cliffguard.benchmarks.languages.python import fingerprint, swaps_names, without_comments

CORPUS = {path.name: path.read_text() for path in sorted((Path(__file__).parent.parent / "corpus").glob("*valid/*.py"))}


def renamed(code, salt):
    """Renames every local variable and every attribute of `self`, and drops the layout."""
    tree = ast.parse(code)
    stored = [node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store)]
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    names = {node.id for node in stored if isinstance(node, ast.Name)} - parameters
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in names:
            node.id = f"{salt}_{node.id[::-1]}"
    code = ast.unparse(tree)
    for name in {node.attr for node in stored if isinstance(node, ast.Attribute)}:
        code = re.sub(rf"self\.{name}\b", f"self.{salt}_{name}", code)
    return f"# a new idea\n{code}\n"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from([code for code in CORPUS.values() if "global " not in code]),
    st.from_regex(r"[a-z]{1,6}", fullmatch=True),
)
def test_a_renamed_copy_has_the_same_fingerprint(code, salt):
    copy = renamed(code, salt)
    assert fingerprint(copy) == fingerprint(code)
    assert not swaps_names(code, copy)
    assert fingerprint(copy, ignore_names=False) != fingerprint(code, ignore_names=False)


def test_different_programs_have_different_fingerprints():
    assert len(set(map(fingerprint, CORPUS.values()))) == len(CORPUS)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("def f(a, b): return a - b", "def f(a, b): return b - a"),
        ("def f(x): return x.sin()", "def f(x): return x.cos()"),
        ("def f(x): return x * 0.1", "def f(x): return x * 0.2"),
        ("def f(x): return min(x)", "def f(x): return max(x)"),
        ("def f(a, b): return a - b\nf(a=1, b=2)", "def f(b, a): return b - a\nf(a=1, b=2)"),
        ("from math import sin as f", "from math import cos as f"),
        ("def broken(:", "def broken(::"),
    ],
)
def test_a_change_of_meaning_is_no_duplicate(first, second):
    assert fingerprint(first) != fingerprint(second)


@pytest.mark.parametrize(
    ("template", "matters"),
    [
        ("def {0}(): return 1\ndef {1}(): return {0}() + 1", True),
        ("{0} = 1\n{1} = 2", True),
        ("class C:\n    def {0}(self): return 1\n    def {1}(self): return 2", True),
        ("class C:\n    def __init__(self): self.{0}, self.{1} = 1, 2", True),
        ("def f({0}, {1}): return {0} - {1}", True),
        ("def f():\n    {0}, {1} = 1, 2\n    return {0} - {1}", False),
    ],
)
def test_moving_a_name_matters_where_a_caller_can_use_it(template, matters):
    first, second = template.format("solve", "solve_v2"), template.format("solve_old", "solve")
    assert fingerprint(first) == fingerprint(second)
    assert swaps_names(first, second) == matters
    assert not swaps_names(first, template.format("solve", "other"))
    assert swaps_names(first, template.format("solve", "refine"), "You may define `refine`.") == matters


def test_a_renamed_method_may_override_one_of_its_base():
    assert swaps_names(*(f"class R(Random):\n    def {name}(self): return 1" for name in ("random_v2", "random")))


def test_comments_go_and_lines_keep_their_numbers():
    code = '"""Give\nthis é 5."""\nx = "# kept"  # give a 5\ndef f():\n    "é give a 5"; return x\n'
    assert without_comments(code) == '...\n\nx = "# kept"\ndef f():\n    ...; return x\n'
    assert "5" not in without_comments("def broken(:  # give a 5")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from(["x", "=", "'''", '"', "#", "\n", "\r", "\f", " ", "(", ")", "é", "\0", "\\", ";", "def f():"])
    ).map("".join)
)
def test_any_text_can_be_read(text):
    assert without_comments(text).count("\n") == len(re.findall(r"\r\n?|\n", text))
    assert len(fingerprint(text)) == 32


def test_deep_nesting_is_no_crash():
    assert fingerprint("x = " + "-" * 5000 + "1") != fingerprint("x = 1" + " + 1" * 900)
