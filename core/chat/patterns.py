"""A regular expression as a grammar for the inside of a JSON string."""

import json
import re
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_CATEGORIES = {"DIGIT": [(48, 57)], "SPACE": [(32, 32)], "WORD": [(48, 57), (65, 90), (95, 95), (97, 122)]}
_NEEDS_ESCAPING = [(0, 31), (34, 34), (92, 92)]
_LAST_CHARACTER = 0x10FFFF
Spans = list[tuple[int, int]]


def to_grammar(pattern: str) -> str | None:
    """None for what a grammar cannot hold, such as a look-ahead."""
    try:
        body = _sequence(_parser.parse(pattern))
    except (ValueError, re.error):
        return None
    return f"{'' if pattern.startswith('^') else 'char* '}{body}{'' if pattern.endswith('$') else ' char*'}"


def _sequence(nodes: Any) -> str:
    return "(" + " ".join([*(_node(str(kind), value) for kind, value in nodes), '""']) + ")"


def _node(kind: str, value: Any) -> str:
    match kind:
        case "LITERAL":
            return " ".join(
                _class([(ord(each), ord(each))]) for each in json.dumps(chr(value), ensure_ascii=False)[1:-1]
            )
        case "ANY" | "NOT_LITERAL" | "IN":
            members = {"ANY": [("NEGATE", None)], "NOT_LITERAL": [("NEGATE", None), ("LITERAL", value)]}.get(
                kind, value
            )
            spans = [span for each in members for span in _spans(str(each[0]), each[1])]
            excluded = spans if str(members[0][0]) == "NEGATE" else _complement(spans)
            return _class(_complement(excluded + _NEEDS_ESCAPING))
        case "BRANCH":
            return f"({' | '.join(map(_sequence, value[1]))})"
        case "SUBPATTERN":
            return _sequence(value[3])
        case "MAX_REPEAT" | "MIN_REPEAT":
            return f"{_sequence(value[2])}{{{value[0]},{'' if value[1] == _parser.MAXREPEAT else value[1]}}}"
        case "AT":
            return ""
    raise ValueError("a pattern with a look-around or a back-reference")


def _spans(kind: str, value: Any) -> Spans:
    if kind == "CATEGORY":
        spans = _CATEGORIES[str(value).rpartition("_")[2]]
        return _complement(spans) if "NOT" in str(value) else spans
    return {"LITERAL": [(value, value)], "RANGE": [value]}.get(kind, [])


def _complement(spans: Spans) -> Spans:
    gaps, start = [], 0
    for low, high in [*sorted(spans), (_LAST_CHARACTER + 1, 0)]:
        if start < low:
            gaps.append((start, low - 1))
        start = max(start, high + 1)
    return gaps


def _class(spans: Spans) -> str:
    return "[" + "".join(f"\\U{low:08X}-\\U{high:08X}" for low, high in spans) + "]"
