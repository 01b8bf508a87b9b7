"""Cuts Markdown into pieces of bounded size that render alone, so that a growing reply redraws only its last one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

PROSE_CHARACTERS = 800
"""Prose is cut at the next paragraph after this many, and anywhere after twice as many."""
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FENCE = re.compile(r"( *)(?:(`{3,})([^`]*)|(~{3,})(.*))", re.DOTALL)
_TABLE_RULE = re.compile(r" *\|? *:?-+:? *(\| *:?-+:? *)*\|?\s*")


class Cursor(NamedTuple):
    offset: int = 0
    table_head: str = ""
    """Repeated above the rest of a table that was cut."""


class Piece(NamedTuple):
    text: str
    language: str | None
    """None for prose."""
    next: Cursor | None
    """None while more text could still change this piece."""


def pieces_of(source: str, cursor: Cursor | None = None) -> Iterator[Piece]:
    cursor = cursor or Cursor()
    while cursor and cursor.offset < len(source):
        first_line = _LINE.match(source, cursor.offset, cursor.offset + 2 * PROSE_CHARACTERS)
        assert first_line
        is_line_start = source[cursor.offset - 1 : cursor.offset] in ("", "\n")
        fence = _FENCE.fullmatch(first_line[0]) if is_line_start else None
        piece = _code(source, first_line.end(), fence) if fence else _prose(source, cursor)
        yield piece
        cursor = piece.next


def fenced(text: str, language: str = "") -> str:
    """A code block that nothing in the text can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _code(source: str, start: int, fence: re.Match[str]) -> Piece:
    indent, marks, words = len(fence[1]), fence[2] or fence[4], (fence[3] or fence[5] or "").split()
    closing = re.compile(rf"^ {{0,{indent + 3}}}{marks}{marks[0]}*[ \t\r]*(\n|\Z)", re.MULTILINE).search(source, start)
    code = source[start : closing.start() if closing else None].removesuffix("\n")
    if indent:
        code = re.sub(rf"(?m)^ {{1,{indent}}}", "", code)
    return Piece(code, words[0] if words else "", Cursor(closing.end()) if closing and closing[1] else None)


def _prose(source: str, cursor: Cursor) -> Piece:
    start, limit = cursor.offset, cursor.offset + 2 * PROSE_CHARACTERS
    table_head, previous = cursor.table_head, ""

    def cut(at: int, head: str = "") -> Piece:
        return Piece(cursor.table_head + source[start:at], None, Cursor(at, head))

    for line in _LINE.finditer(source, start, limit):
        text, at = line[0], line.start()
        if not text.endswith("\n"):
            break
        starts_paragraph = not previous.strip() and not text[0].isspace()
        if at > start and (_FENCE.fullmatch(text) or (starts_paragraph and at - start >= PROSE_CHARACTERS)):
            return cut(at)
        if "|" not in text:
            table_head = ""
        elif "|" in previous and _TABLE_RULE.fullmatch(text):
            table_head = previous + text
        previous = text
    if len(source) <= limit:
        return Piece(cursor.table_head + source[start:], None, None)
    at = source.rfind("\n", start, limit) + 1 or source.rfind(" ", start, limit) + 1 or limit
    return cut(at, table_head if source[at : at + 1] == "|" else "")
