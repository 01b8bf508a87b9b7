"""Live memory readings, for the gauges."""

from dataclasses import dataclass

from core.hardware import host
from core.hardware.detection import classify
from core.hardware.drivers.reader import GpuReader
from core.hardware.machine import Gpu
from core.jobs import Event, Job, pause

INTERVAL_S = 1.0


@dataclass(frozen=True)
class Reading(Event):
    ram_bytes: int
    ram_used_bytes: int
    gpus: tuple[Gpu, ...]


def watch() -> Job[None]:
    """Yields a Reading every INTERVAL_S until cancelled."""
    with GpuReader() as reader:
        while True:
            gpus = tuple(map(classify, reader.read().gpus))
            ram_bytes, free_bytes = host.read_ram()
            yield Reading(ram_bytes, ram_bytes - free_bytes, gpus)
            yield from pause(INTERVAL_S)
