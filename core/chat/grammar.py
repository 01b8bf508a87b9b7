"""JSON schemas as llama.cpp grammars (GBNF).

The bindings' converter is not used: it refuses a schema with only a description, ignores integer bounds,
lets raw line breaks into strings, and mangles constants that hold a backslash.
"""

import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any
from urllib.parse import unquote

from core.chat import patterns
from core.errors import RidgelineError

MOST_REPEATS = 1000
"""llama.cpp refuses much more, so a larger maximum length is not enforced."""
_DIGITS, _DECIMAL_PLACES = 16, 6
_COMMA = '"," gap'
_PRIMITIVES = r"""
gap ::= " "?
char ::= [^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-cA-Ce-fE-F] [0-9a-fA-F]{3})
string ::= "\"" char* "\""
number ::= "-"? ("0" | [1-9] [0-9]{0,15}) ("." [0-9]{1,15})? ([eE] [-+]? [0-9]{1,2})?
value ::= object | array | string | number | "true" | "false" | "null"
object ::= "{" gap (string ":" gap value ("," gap string ":" gap value)*)? gap "}"
array ::= "[" (value ("," gap value)*)? "]"
"""
_DATE = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "uuid": r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}",
}


def literal(text: str) -> str:
    return '"' + re.sub(r'["\\\x00-\x1f]', lambda found: f"\\x{ord(found[0]):02X}", text) + '"'


def either(*choices: str) -> str:
    return f"({' | '.join(choices)})"


def for_schema(schema: Any) -> str:
    grammar = Grammar()
    return grammar.text(grammar.json(schema, schema))


class Grammar:
    def __init__(self) -> None:
        self._rules: dict[str, str] = {}
        self._references: dict[tuple[int, str], str] = {}

    def text(self, root: str) -> str:
        rules = "".join(f"{name} ::= {body}\n" for name, body in self._rules.items())
        return f"root ::= [ \\n]{{0,2}} {root}\n{rules}{_PRIMITIVES}"

    def rule(self, body: str) -> str:
        self._rules[name := f"r{len(self._rules)}"] = body
        return name

    def json(self, schema: Any, document: Any) -> str:
        """`document` is where references are looked up. Nothing is fetched."""
        try:
            return self._value(schema, document)
        except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, RecursionError, re.error) as error:
            raise RidgelineError(f"The JSON schema cannot be used: {error!r}.") from None

    def _value(self, schema: Any, document: Any) -> str:
        if schema is True:
            return "value"
        if "$ref" in schema:
            if (key := (id(document), schema["$ref"])) not in self._references:
                self._references[key] = name = self.rule("")
                self._rules[name] = self._value(resolved(schema, document), document)
            return self._references[key]
        if "const" in schema or "enum" in schema:
            constants = schema["enum"] if "enum" in schema else [schema["const"]]
            return either(*(literal(json.dumps(each, ensure_ascii=False)) for each in constants))
        rest = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf", "allOf")}
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return either(
                *(
                    self._value(_merged([rest, each], document) if "type" in rest else each, document)
                    for each in choices
                )
            )
        if "allOf" in schema:
            return self._value(_merged([rest, *schema["allOf"]], document), document)
        kind = schema.get("type") or ("object" if "properties" in schema else "array" if "items" in schema else None)
        if isinstance(kind, list):
            return either(*(self._value({**schema, "type": each}, document) for each in kind))
        return self._typed(kind, schema, document)

    def _typed(self, kind: str | None, schema: Mapping[str, Any], document: Any) -> str:
        match kind:
            case "object":
                return self.rule(self._object(schema, document))
            case "array":
                return self.rule(self._array(schema, document))
            case "string":
                known_format = _FORMATS.get(schema.get("format", ""))
                pattern = schema.get("pattern") or (known_format and f"^{known_format}$")
                lengths = schema.get("minLength", 0), schema.get("maxLength")
                body = (pattern and patterns.to_grammar(pattern)) or _repeated("char", "", *lengths)
                return self.rule(f'"\\"" {body} "\\""')
            case "integer" | "number":
                return self.rule(_number(schema, is_whole=kind == "integer"))
        return {"boolean": '("true" | "false")', "null": '"null"', None: "value"}[kind]

    def _object(self, schema: Mapping[str, Any], document: Any) -> str:
        """Declared properties come in their order, and no others beside them."""
        required, others = schema.get("required", []), schema.get("additionalProperties", True)
        properties = dict.fromkeys(required, True) if "properties" not in schema else schema["properties"]
        properties = {**properties, **{name: True for name in required if name not in properties}}
        if not properties and others is not False:
            pair = self.rule(f'string ":" gap {self._value(others, document)}')
            return f'"{{" gap {_repeated(pair, _COMMA, 0, None)} gap "}}"'
        # From the end: `later` is the rest after something was written, and `first` the rest if nothing was.
        first = later = '""'
        for name, each in reversed(properties.items()):
            pair = f'{literal(json.dumps(name, ensure_ascii=False))} ":" gap {self._value(each, document)}'
            is_required = name in required
            first = self.rule(f"{pair} {later}" if is_required else f"{pair} {later} | {first}")
            later = self.rule(f'("," gap {pair}){"" if is_required else "?"} {later}')
        return f'"{{" gap {first} gap "}}"'

    def _array(self, schema: Mapping[str, Any], document: Any) -> str:
        items = schema.get("prefixItems") or schema.get("items", True)
        if isinstance(items, list):
            body = f" {_COMMA} ".join(self._value(each, document) for each in items)
        else:
            body = _repeated(self._value(items, document), _COMMA, schema.get("minItems", 0), schema.get("maxItems"))
        return f'"[" {body} "]"'


def resolved(schema: Any, document: Any) -> Any:
    """The schema that a reference within the document points at, or else the schema itself."""
    if not isinstance(schema, Mapping) or "$ref" not in schema:
        return schema
    if not str(schema["$ref"]).startswith("#"):
        raise RidgelineError(f"The JSON schema refers to {schema['$ref']!r}. Only references within it are followed.")
    for step in unquote(schema["$ref"]).split("/")[1:]:
        document = document[int(step) if isinstance(document, list) else step.replace("~1", "/").replace("~0", "~")]
    return document


def _merged(parts: list[Any], document: Any) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for part in (resolved(each, document) for each in parts if each is not True):
        joined = {"properties": {**merged.get("properties", {}), **part.get("properties", {})}}
        joined |= {"required": [*merged.get("required", []), *part.get("required", [])]}  # type: ignore[dict-item]
        merged |= {**part, **{key: value for key, value in joined.items() if value}}
    return merged


def _repeated(item: str, separator: str, least: int, most: int | None) -> str:
    if least > MOST_REPEATS or (most is not None and most < least):
        raise ValueError(f"a length from {least} to {most}")
    if most == 0:
        return '""'
    upper = "" if most is None or most > MOST_REPEATS else int(most) - 1
    return f"({item} ({separator} {item}){{{max(int(least) - 1, 0)},{upper}}}){'' if least else '?'}"


def _number(schema: Mapping[str, Any], *, is_whole: bool) -> str:
    limit = 10**_DIGITS - 1
    low = max(schema.get("minimum", -limit), schema.get("exclusiveMinimum", -limit - 1))
    high = min(schema.get("maximum", limit), schema.get("exclusiveMaximum", limit + 1))
    least = math.ceil(low) + (math.ceil(low) == schema.get("exclusiveMinimum"))
    most = math.floor(high) - (math.floor(high) == schema.get("exclusiveMaximum"))
    if is_whole:
        choices = _signed(least, most)
    elif (low, high) == (-limit, limit):
        return "number"
    else:
        choices = [f'{each} ".0"?' for each in _signed(least, most)]
        for places in range(1, _DECIMAL_PLACES + 1):
            choices += [*_fractions(low, high, places), *(f'"-" {each}' for each in _fractions(-high, -low, places))]
    if not choices:
        raise ValueError(f"no number lies between {low} and {high}")
    return " | ".join(choices)


def _signed(least: int, most: int) -> list[str]:
    return [*_naturals(max(least, 0), most), *(f'"-" {each}' for each in _naturals(max(-most, 1), -least))]


def _fractions(low: float, high: float, places: int) -> Iterator[str]:
    """The positive numbers strictly between two bounds, to so many decimal places."""
    scale = 10**places
    least, most = max(math.floor(Fraction(str(low)) * scale) + 1, 1), math.ceil(Fraction(str(high)) * scale) - 1
    for digits in itertools.chain(
        _digit_classes(least, min(most, scale - 1), places + 1), _all_classes(max(least, scale), most)
    ):
        yield " ".join([*digits[:-places], '"."', *digits[-places:]])


def _naturals(least: int, most: int) -> Iterator[str]:
    return map(" ".join, _all_classes(least, most))


def _all_classes(least: int, most: int) -> Iterator[list[str]]:
    for width in range(len(str(least)), len(str(most)) + 1):
        yield from _digit_classes(max(least, 10 ** (width - 1) * (width > 1)), min(most, 10**width - 1), width)


def _digit_classes(least: int, most: int, width: int) -> Iterator[list[str]]:
    """Runs of character classes that together match the numbers of a range, padded to one width."""
    while least <= most:
        free = 0
        while free + 1 < width and least % 10 ** (free + 1) == 0 and least + 10 ** (free + 1) - 1 <= most:
            free += 1
        *fixed, first = list(str(least // 10**free).zfill(width - free))
        count = min((most - least + 1) // 10**free, 10 - int(first))
        yield [*(f"[{digit}]" for digit in fixed), f"[{first}-{int(first) + count - 1}]", *["[0-9]"] * free]
        least += count * 10**free
