"""Tool calls in a model's text, in Qwen's XML or in JSON, and the grammar that forces one."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from core.chat import grammar
from core.chat.message import Message, new_id
from core.errors import RidgelineError

CALL_OPEN, CALL_CLOSE = "<tool_call>", "</tool_call>"
Syntax: TypeAlias = Literal["xml", "json"]
_FUNCTION = re.compile(r"\s*<function=([^>\n]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))", re.DOTALL)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: Mapping[str, Any]

    @property
    def declaration(self) -> dict[str, Any]:
        function = {"name": self.name, "description": self.description, "parameters": self.schema}
        return {"type": "function", "function": function}

    @property
    def parameters(self) -> Mapping[str, Any]:
        properties = self.schema.get("properties")
        return properties if isinstance(properties, Mapping) else {}


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any]
    id: str = field(default_factory=lambda: f"call_{new_id()[:24]}", compare=False)


@dataclass(frozen=True)
class CallingMessage(Message):
    calls: tuple[ToolCall, ...] = ()


def parse_call(body: str, tools: Sequence[Tool]) -> ToolCall | None:
    """What stands between the tags, if it is a whole call to one of these tools."""
    declared = {tool.name: tool for tool in tools}
    if function := _FUNCTION.fullmatch(body):
        if not (tool := declared.get(function[1].strip())):
            return None
        arguments, position = {}, 0
        while parameter := _PARAMETER.match(function[2], position):
            name, position = parameter[1].strip(), parameter.end()
            arguments[name] = _typed(parameter[2], _types_of(tool.parameters.get(name), tool.schema))
        return None if function[2][position:].strip() else ToolCall(tool.name, arguments)
    with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
        call = _loads(body)
        given = call.get("arguments", call.get("parameters", {}))
        return ToolCall(declared[call["name"]].name, {**(_loads(given) if isinstance(given, str) else given)})
    return None


def call_text(call: ToolCall) -> str:
    return (
        f"{CALL_OPEN}\n{json.dumps({'name': call.name, 'arguments': call.arguments}, ensure_ascii=False)}\n{CALL_CLOSE}"
    )


def instructions(tools: Sequence[Tool]) -> str:
    """For a model whose template knows nothing of tools."""
    listed = "\n".join(json.dumps(tool.declaration["function"], ensure_ascii=False) for tool in tools)
    example = call_text(ToolCall("NAME", {"KEY": "VALUE"}))
    return f"You can use these tools:\n{listed}\n\nTo use one, write:\n{example}"


def forcing_grammar(tools: Sequence[Tool], syntax: Syntax, *, allows_several: bool) -> str:
    rules = grammar.Grammar()
    bodies = [(_xml_rule if syntax == "xml" else _json_rule)(rules, tool) for tool in tools]
    call = rules.rule(f'"{CALL_OPEN}\\n" {grammar.either(*bodies)} "\\n{CALL_CLOSE}"')
    return rules.text(f'{call} ("\\n" {call})*' if allows_several else call)


def _json_rule(rules: grammar.Grammar, tool: Tool) -> str:
    opening = grammar.literal(f'{{"name": {json.dumps(tool.name)}, "arguments": ')
    return f'{opening} {rules.json({"type": "object", **tool.schema}, tool.schema)} "}}"'


def _xml_rule(rules: grammar.Grammar, tool: Tool) -> str:
    parts = [grammar.literal(f"<function={tool.name}>\n")]
    for name, schema in tool.parameters.items():
        value = rules.json(schema, tool.schema)
        if _types_of(schema, tool.schema) - {"null"} == {"string"}:
            value = _bare_text(rules, grammar.resolved(schema, tool.schema))
        opening = grammar.literal(f"<parameter={name}>\n")
        parts.append(
            f'({opening} {value} "\\n</parameter>\\n"){"" if name in tool.schema.get("required", ()) else "?"}'
        )
    return " ".join([*parts, '"</function>"'])


def _bare_text(rules: grammar.Grammar, schema: Mapping[str, Any]) -> str:
    if "enum" in schema or "const" in schema:
        return grammar.either(*(grammar.literal(str(each)) for each in schema.get("enum") or [schema["const"]]))
    # Anything in which no "</pa" begins the closing tag.
    piece = '([^<] | "<" [^/<] | "</" [^p<] | "</p" [^a<] | "<<" [^/<])'
    most = schema.get("maxLength", grammar.MOST_REPEATS + 1)
    return rules.rule(
        f"{piece}*" if most > grammar.MOST_REPEATS else f"[^<]{{{min(schema.get('minLength', 0), most)},{most}}}"
    )


def _types_of(schema: Any, document: Any, depth: int = 0) -> set[str]:
    with suppress(RidgelineError, LookupError, TypeError, ValueError, AttributeError):
        schema = grammar.resolved(schema, document)
        kind = schema.get("type", [])
        types = {kind} if isinstance(kind, str) else set(kind)
        for each in (schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or []) if depth < 4 else []:
            types |= _types_of(each, document, depth + 1)
        return types | {"string" for each in schema.get("enum", [schema.get("const")]) if isinstance(each, str)}
    return set()


def _typed(text: str, types: set[str]) -> Any:
    """A value is text where the schema allows text, and otherwise JSON, or Python's spelling of it."""
    spelled = {"True": "true", "False": "false", "None": "null"}.get(text.strip(), text)
    if "string" in types:
        return None if "null" in types and spelled.strip() == "null" else text
    with suppress(ValueError, RecursionError):
        return _loads(spelled)
    return text


def _loads(text: str) -> Any:
    """NaN stays text, since no client could read it back."""
    return json.loads(text, strict=False, parse_constant=str)
