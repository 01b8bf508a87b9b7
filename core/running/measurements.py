"""The speeds that this computer really reached, kept by machine and engine."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, fields
from importlib.metadata import version
from pathlib import Path

from core import paths
from core.errors import RidgelineError
from core.hardware.machine import Machine
from core.planning.speed import Run
from core.units import GIB

RUNS_USED = 200
_COLUMNS = ", ".join(field.name for field in fields(Run))
_MIGRATIONS = [
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        recorded TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
        machine TEXT NOT NULL,
        engine TEXT NOT NULL,
        model TEXT NOT NULL,
        placement TEXT NOT NULL,
        site TEXT NOT NULL,
        depth INTEGER NOT NULL,
        tokens_per_s REAL NOT NULL,
        expected_tokens_per_s REAL NOT NULL,
        prompt_tokens_per_s REAL,
        expected_prompt_tokens_per_s REAL NOT NULL
    )""",
]
"""The format version is how many of these have run. Append; never edit."""


def recent_runs(machine: Machine) -> list[Run]:
    if not _path().exists():
        return []
    with _database() as database:
        query = f"SELECT {_COLUMNS} FROM runs WHERE machine = ? AND engine = ? ORDER BY id DESC LIMIT ?"
        return [Run(*row) for row in database.execute(query, (*_key(machine), RUNS_USED))]


def record(machine: Machine, run: Run) -> None:
    values = (*_key(machine), *astuple(run))
    with _database() as database:
        database.execute(
            f"INSERT INTO runs (machine, engine, {_COLUMNS}) VALUES ({', '.join('?' * len(values))})", values
        )


def _path() -> Path:
    return paths.home() / "measurements.sqlite3"


def _key(machine: Machine) -> tuple[str, str]:
    gpus = [f"{gpu.name} ({gpu.backend})" for gpu in machine.gpus if gpu.backend != "rpc"]
    parts = [machine.cpu.name, f"{machine.cpu.cores} cores", f"{round(machine.ram_bytes / GIB)} GiB", *gpus]
    return ", ".join(parts), version("llama-cpp-python")


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    """One transaction, on a store brought up to date."""
    try:
        _path().parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(_path(), isolation_level=None)) as database, database:
            database.execute("BEGIN IMMEDIATE")
            (applied,) = database.execute("PRAGMA user_version").fetchone()
            if applied > len(_MIGRATIONS):
                raise RidgelineError(
                    f"{_path()} is from a newer Ridgeline, so speeds are not remembered. Update Ridgeline."
                )
            for number, statement in enumerate(_MIGRATIONS[applied:], applied + 1):
                database.execute(statement)
                database.execute(f"PRAGMA user_version = {number}")
            yield database
    except (sqlite3.Error, OSError) as error:
        raise RidgelineError(
            f"{_path()} cannot be used ({error}), so speeds are not remembered. Move it away to start afresh."
        ) from None
