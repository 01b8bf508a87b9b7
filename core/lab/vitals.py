"""Why an engine is slow, from what the computer did meanwhile. A cause is named only with its evidence."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import psutil

from core.hardware import host
from core.hardware.machine import Gpu
from core.planning.planner import Plan
from core.units import MIB, memory_text

SPILL_BYTES = 256 * MIB
_INTRUDER_BYTES = 768 * MIB
_NEARLY_FULL = 0.93
_PAGING_BYTES_PER_S = 5e6
_RIVAL_CORES = 0.5
_FALLBACK_CORES = 1.7
"""Driving a GPU keeps one core busy."""
Kind: TypeAlias = Literal[
    "shared GPU memory",
    "paging",
    "GPU taken",
    "CPU taken",
    "CPU fallback",
    "failed allocation",
    "crash",
    "hang",
    "unknown",
]


class Cause(NamedTuple):
    kind: Kind
    evidence: str


@dataclass(frozen=True)
class Vitals:
    at_s: float
    engine_cpu_s: float
    others_cpu_s: float
    paged_in_bytes: int
    ram_free_bytes: int
    gpus: tuple[Gpu, ...]

    @classmethod
    def of(cls, engine_pid: int, gpus: tuple[Gpu, ...]) -> "Vitals":
        engine_cpu_s, paged_in_bytes = 0.0, 0
        with suppress(psutil.Error, OSError, AttributeError):
            process = psutil.Process(engine_pid)
            engine_cpu_s = sum(sum(member.cpu_times()[:2]) for member in (process, *process.children()))
            # Only Linux tells a process's paging apart; a generating engine reads no file of its own accord.
            counters = process.io_counters() if sys.platform == "linux" else psutil.disk_io_counters()
            paged_in_bytes = counters.read_bytes if counters else 0
        system = psutil.cpu_times()
        busy_s = system.user + system.system + getattr(system, "nice", 0) + getattr(system, "steal", 0)
        others_cpu_s = busy_s - engine_cpu_s - time.process_time()
        return cls(time.monotonic(), engine_cpu_s, others_cpu_s, paged_in_bytes, host.read_ram()[1], gpus)


def spilled_bytes(shared_bytes: int, baseline_bytes: int) -> int:
    """Shared GPU memory beyond what pinned buffers always take; 0 if that is too little to be a spill."""
    return excess if (excess := shared_bytes - baseline_bytes) > SPILL_BYTES else 0


def diagnose(plan: Plan, before: Vitals, after: Vitals) -> Cause:
    elapsed_s = max(after.at_s - before.at_s, 0.01)
    if cause := _gpu_cause(plan, after.gpus):
        return cause
    if (paging := (after.paged_in_bytes - before.paged_in_bytes) / elapsed_s) > _PAGING_BYTES_PER_S:
        free = memory_text(after.ram_free_bytes)
        return Cause("paging", f"The engine reads {paging / 1e6:,.0f} MB/s from disk, with {free} of RAM free.")
    rival_cores = (after.others_cpu_s - before.others_cpu_s) / elapsed_s
    wanted_cores = 1 if plan.site == "gpu" else plan.settings.threads
    if rival_cores >= _RIVAL_CORES and rival_cores + wanted_cores > (
        plan.planner.machine.cpu.cores or plan.settings.threads
    ):
        return Cause("CPU taken", f"Other programs are using {rival_cores:.1f} CPU cores.")
    engine_cores = (after.engine_cpu_s - before.engine_cpu_s) / elapsed_s
    if plan.site == "gpu" and engine_cores >= _FALLBACK_CORES:
        return Cause("CPU fallback", f"The engine is using {engine_cores:.1f} CPU cores for work planned on the GPU.")
    return Cause("unknown", "There is no sign of shared GPU memory, of paging, or of another program.")


def _gpu_cause(plan: Plan, readings: tuple[Gpu, ...]) -> Cause | None:
    in_ram = plan.memory[-1]
    # What the engine pins in RAM counts as shared too.
    pinned_bytes = in_ram.compute_bytes + in_ram.weights_bytes * (plan.settings.load_mode in ("none", "mlock", "dio"))
    for pool in plan.pools[:-1]:
        idle = plan.planner.gpus[pool.items.device]
        for now in (
            each for each in readings if (each.bus_id == idle.bus_id if each.bus_id else each.name == idle.name)
        ):
            if now.free_bytes is not None and now.vram_bytes and now.free_bytes < (1 - _NEARLY_FULL) * now.vram_bytes:
                taken_bytes = pool.free_bytes - pool.needed_bytes - now.free_bytes
                if taken_bytes > _INTRUDER_BYTES:
                    return Cause(
                        "GPU taken", f"Another program has taken {memory_text(taken_bytes)} of the {pool.title}."
                    )
            if spilled := spilled_bytes(now.shared_bytes or 0, (idle.shared_bytes or 0) + pinned_bytes):
                return Cause("shared GPU memory", f"{memory_text(spilled)} has moved from the {pool.title} to RAM.")
    return None
