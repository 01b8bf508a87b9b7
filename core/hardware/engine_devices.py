"""Finds the best GPU backend that really loads, and what the engine can use with it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from core import log, preferences
from core.engine import backends
from core.engine.protocol import Device, ListDevices
from core.engine.supervisor import Engine
from core.errors import EngineError
from core.hardware.drivers.reader import TIMEOUT_S
from core.jobs import Event, finish

ENGINE_TIMEOUT_S = 3 * TIMEOUT_S
"""Longer than a driver's: the engine also loads its libraries and starts CUDA."""
_faults: dict[str, EngineError | None] = {}
"""By backend, once tried. A bad one is not waited for twice, and never loaded beside a running model."""


class Listing(NamedTuple):
    devices: list[Device]
    warnings: list[str]


def find(rpc_servers: Sequence[str] = (), running: Engine | None = None) -> Listing:
    """An engine that is running is asked in place of a new one: an RPC server takes one client at a time."""
    chosen, installed = preferences.backend(), backends.installed()
    candidates = [backend for backend in installed if chosen != "cpu"]
    candidates.sort(key=lambda backend: backend != chosen)
    used, devices = "cpu", None
    for backend in candidates:
        devices = _devices_if_sound(backend, running)
        if any(backends.of_device(device.name) == backend for device in devices or ()):
            used = backend
            break
    if devices is None or rpc_servers:
        devices = _ask(ListDevices(tuple(rpc_servers), used), running)

    instead = "the CPU" if used == "cpu" else backends.title(used)
    warnings = [
        f"The {backends.title(backend)} backend crashed or hung as it started, so models run on {instead}. "
        "Update the graphics driver, then start Ridgeline again."
        for backend in candidates
        if _faults.get(backend)
    ]
    if chosen not in ("auto", used) and not _faults.get(chosen):
        lack = "finds no GPU" if chosen in installed else "is not in this edition of Ridgeline"
        warnings.append(f"The {backends.title(chosen)} backend {lack}, so models run on {instead}.")

    def is_offered(device: Device) -> bool:
        backend = backends.of_device(device.name)
        if backend == "rpc":
            return device.description in rpc_servers
        return backend == used or (backend not in backends.CHOOSABLE and chosen != "cpu")

    return Listing(list(filter(is_offered, devices)), warnings)


def _devices_if_sound(backend: str, running: Engine | None) -> list[Device] | None:
    if _faults.get(backend):
        return None
    try:
        devices = _ask(ListDevices(backend=backend), running if backend in _faults else None)
    except EngineError as error:
        _ask(ListDevices(), None)  # An engine that cannot start at all is not this backend's fault.
        log.note_error(error)
        _faults[backend] = error
        return None
    _faults[backend] = None
    return devices


def _ask(command: ListDevices, running: Engine | None) -> list[Device]:
    def ask(engine: Engine) -> list[Device]:
        deadline_s = time.monotonic() + ENGINE_TIMEOUT_S

        def check_time(_: Event) -> None:
            if time.monotonic() > deadline_s:
                raise EngineError(
                    f"The engine did not list its devices within {ENGINE_TIMEOUT_S} s. A reboot may help."
                )

        return finish(engine.request(command), check_time)

    if running:
        with suppress(EngineError):  # It has just ended, or is busy.
            return ask(running)
    with Engine() as engine:
        return ask(engine)
