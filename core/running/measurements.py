"""The speeds that this computer really reached, kept by machine and engine."""

from dataclasses import astuple, fields
from importlib.metadata import version

from core.database import Database
from core.hardware.machine import Machine
from core.planning.speed import Run
from core.units import GIB

RUNS_USED = 200
_COLUMNS = ", ".join(field.name for field in fields(Run))
_MIGRATIONS = [
    [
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
    )"""
    ],
]
DATABASE = Database("measurements.sqlite3", _MIGRATIONS, "speeds are not remembered")


def recent_runs(machine: Machine) -> list[Run]:
    if not DATABASE.path.exists():
        return []
    with DATABASE.transaction() as database:
        query = f"SELECT {_COLUMNS} FROM runs WHERE machine = ? AND engine = ? ORDER BY id DESC LIMIT ?"
        return [Run(*row) for row in database.execute(query, (*_key(machine), RUNS_USED))]


def record(machine: Machine, run: Run) -> None:
    values = (*_key(machine), *astuple(run))
    with DATABASE.transaction() as database:
        database.execute(
            f"INSERT INTO runs (machine, engine, {_COLUMNS}) VALUES ({', '.join('?' * len(values))})", values
        )


def _key(machine: Machine) -> tuple[str, str]:
    gpus = [f"{gpu.name} ({gpu.backend})" for gpu in machine.gpus if gpu.backend != "rpc"]
    parts = [machine.cpu.name, f"{machine.cpu.cores} cores", f"{round(machine.ram_bytes / GIB)} GiB", *gpus]
    return ", ".join(parts), version("llama-cpp-python")
