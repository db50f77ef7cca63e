"""Tables for a terminal or a notebook, in which users' text stays text."""

import html
import unicodedata
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]

# Control characters, line breaks and lone surrogates; and the marks that reorder the text around them.
_UNSAFE_CATEGORIES = frozenset({"Cc", "Cs", "Zl", "Zp"})
_DIRECTION_MARKS = frozenset("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(text: str) -> str:
    r"""Spell out the characters that a display would obey, as in `\x1b`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if char in _DIRECTION_MARKS or unicodedata.category(char) in _UNSAFE_CATEGORIES
        else char
        for char in text
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def text_table(rows: Rows, *, left: int = 1) -> str:
    """Align rows in columns: the first `left` of them to the left, and the rest to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def pad(index: int, cell: str) -> str:
        space = " " * (widths[index] - _width(cell))
        return cell + space if index < left else space + cell

    return "\n".join("  ".join(pad(*item) for item in enumerate(row)).rstrip() for row in cells)


def html_table(rows: Rows, *, left: int = 1, header: bool = True) -> str:
    """Write the same table for a notebook."""

    def cell(tag: str, index: int, text: str) -> str:
        style = f"text-align:{'left' if index < left else 'right'};white-space:pre"
        return f'<{tag} style="{style}">{html.escape(printable(text))}</{tag}>'

    body = "".join(
        f"<tr>{''.join(cell('th' if header and not number else 'td', *item) for item in enumerate(row))}</tr>"
        for number, row in enumerate(rows)
    )
    # The classes stop MathJax from reading the text between two dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'
