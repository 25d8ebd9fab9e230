"""Markdown with mathematics, as HTML that can neither run nor load anything."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any
from xml.etree.ElementTree import tostring

import nh3
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup, escape
from mdit_py_plugins.dollarmath import dollarmath_plugin

from ..rendering.terminal import harmless
from .listings import highlighted

MAX_FORMULA_CHARS = 4000
_BRACKETED = re.compile(rf"\\\((.{{1,{MAX_FORMULA_CHARS}}}?)\\\)|\\\[(.{{1,{MAX_FORMULA_CHARS}}}?)\\\]", re.DOTALL)
_MACRO = re.compile(r"\\(def|(re)?new(command|environment)|DeclareMathOperator)")  # these can expand without bound
_TAGS = """p br hr em strong s code pre span blockquote ul ol li h1 h2 h3 h4 h5 h6 table thead tbody tr th td
    math mrow mi mn mo mtext mspace msub msup msubsup mfrac msqrt mroot mover munder munderover
    mtable mtr mtd mstyle mpadded mphantom menclose"""
_ATTRIBUTES = {
    "span": {"class"},
    "ol": {"start"},
    "math": {"display"},
    "mi": {"mathvariant"},
    "mo": {"stretchy", "fence", "form", "lspace", "rspace", "movablelimits", "accent"},
    "mspace": {"width"},
    "mfrac": {"linethickness"},
    "mover": {"accent"},
    "mstyle": {"displaystyle"},
    "mtd": {"columnalign"},
}


@lru_cache(maxsize=512)
def prose(text: str) -> Markup:
    html = _parser().render(harmless(text))
    return Markup(harmless(nh3.clean(html, tags=set(_TAGS.split()), attributes=_ATTRIBUTES)))


@cache
def _parser() -> MarkdownIt:
    """Links and images stay as they were typed, so a reader sees where they point."""
    parser = MarkdownIt("commonmark", {"html": False, "highlight": _fenced}).enable(["table", "strikethrough"])
    parser.disable(["link", "image", "autolink", "reference"])
    parser.use(dollarmath_plugin, allow_labels=False, allow_digits=False, double_inline=True)
    parser.inline.ruler.before("escape", "math_bracketed", _bracketed)
    for kind in ("math_inline", "math_inline_double", "math_block"):
        parser.add_render_rule(kind, _render_formula)
    return parser


def _fenced(code: str, language: str, _: str) -> str:
    return "\n".join(highlighted(code)) if language.lower() in ("python", "py") else ""


def _bracketed(state: StateInline, silent: bool) -> bool:
    r"""Many models write \(x\) and \[x\] in place of dollars."""
    found = _BRACKETED.match(state.src, state.pos, state.posMax)
    if found:
        if not silent:
            state.push("math_inline" if found[1] else "math_inline_double", "math", 0).content = found[1] or found[2]
        state.pos = found.end()
    return bool(found)


def _render_formula(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return _formula(tokens[index].content.strip(), "inline" if tokens[index].type == "math_inline" else "block")


@lru_cache(maxsize=4096)
def _formula(latex: str, display: str) -> str:
    source = f"<code>{escape(latex)}</code>"
    if len(latex) > MAX_FORMULA_CHARS or _MACRO.search(latex):
        return source
    try:
        element = convert_to_element(re.sub(r"(\\(?:begin|end))\{aligned\}", r"\1{align*}", latex), display=display)
        mathml = tostring(element, encoding="unicode")
    except Exception:  # bad LaTeX raises a dozen unrelated types; the reader then gets the source
        return source
    return re.sub(r"&amp;(#x[0-9A-Fa-f]+;)", r"&\1", mathml)  # the converter spells symbols as entities
