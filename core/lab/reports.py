"""How each tool's result is laid out, for the terminal, the window and files alike."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from core import paths
from core.errors import RidgelineError
from core.lab import probe
from core.lab.results import Result, save_csv
from core.units import file_size_text, speed_text

Row = dict[str, Any]
EXPORT_SUFFIXES = (".csv", ".json")


class Column(NamedTuple):
    title: str
    key: str
    text_of: Callable[[Any], str] = str

    def cell(self, row: Row) -> str:
        return "–" if row[self.key] is None else self.text_of(row[self.key])


_WHOLE, _MILLISECONDS, _SECONDS, _DIVERGENCE = "{:,}".format, "{:,.1f}".format, "{:.2f}".format, "{:.4f}".format
_SPEED = Column("tok/s", "tokens_per_s", speed_text)
_PROMPT = Column("Prompt tok/s", "prompt_tokens_per_s", speed_text)
COLUMNS = {
    "probe": [Column("Context", "context", _WHOLE), _SPEED, Column("Samples", "samples"), Column("Failure", "failure")],
    "depth": [Column("Tokens in context", "context", _WHOLE), _SPEED, _PROMPT],
    "tune": [Column("Tried", "flags"), _SPEED, _PROMPT, Column("Outcome", "outcome")],
    "bench": [
        Column("Users", "users"),
        _SPEED._replace(title="Total tok/s"),
        Column("Each", "tokens_per_s_each", speed_text),
        _PROMPT,
        Column("First token s", "first_token_s", _SECONDS),
        Column("least", "first_token_min_s", _SECONDS),
        Column("most", "first_token_max_s", _SECONDS),
        Column("Gap ms", "inter_token_ms", _MILLISECONDS),
        Column("p5", "inter_token_p5_ms", _MILLISECONDS),
        Column("p95", "inter_token_p95_ms", _MILLISECONDS),
    ],
    "compare": [
        Column("File", "label"),
        Column("Size", "size_bytes", file_size_text),
        Column("Mean KLD", "kld_mean", _DIVERGENCE),
        Column("99 % KLD", "kld_99", _DIVERGENCE),
        Column("Same token", "top1_agreement", lambda share: f"{100 * share:.1f} %"),
        Column("Perplexity", "perplexity", "{:,.2f}".format),
        _SPEED,
        _PROMPT,
    ],
}


def rows_of(result: Result) -> list[Row]:
    return probe.by_size(result.points) if result.tool == "probe" else result.points


def to_json(result: Result) -> dict[str, Any]:
    known = {name: value for name, value in vars(result).items() if name != "summary"}
    return known | {"points": rows_of(result), "finished": result.summary is not None} | (result.summary or {})


def check_export(path: Path) -> None:
    if path.suffix.lower() not in EXPORT_SUFFIXES:
        raise RidgelineError(f"{path.name} must end in {' or '.join(EXPORT_SUFFIXES)}. The window also saves a PNG.")


def export(result: Result, path: Path) -> None:
    check_export(path)
    if path.suffix.lower() == ".csv":
        save_csv(rows_of(result), path)
    else:
        with paths.replacing(path) as scratch:
            scratch.write_text(json.dumps(to_json(result), indent=2) + "\n", encoding="utf-8")
