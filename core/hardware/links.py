"""The network between this computer and one that shares its devices."""

import re
import socket
import time

from core.errors import RidgelineError

TIMEOUT_S = 1
_TRIES = 3
_last_seen_s: dict[str, float] = {}


def checked_addresses(text: str) -> list[str]:
    addresses = list(dict.fromkeys(re.split(r"[\s,;]+", text.strip()))) if text.strip() else []
    for address in addresses:
        if not ((parts := re.fullmatch(r"[\w.-]{1,253}:(\d{1,5})", address, re.ASCII)) and 0 < int(parts[1]) < 65_536):
            raise RidgelineError(f"{address!r} is not a computer's address and port, as in 192.168.1.20:50052.")
    return addresses


def round_trip_s(address: str, is_in_use: bool = False) -> float | None:
    """The time that a connection takes to open, at best. None if nothing listens."""
    host, _, port = address.rpartition(":")
    times_s = []
    try:
        place = socket.gethostbyname(host), int(port)
        for _ in range(_TRIES):
            started_s = time.perf_counter()
            socket.create_connection(place, TIMEOUT_S).close()
            times_s.append(time.perf_counter() - started_s)
            time.sleep(0.01)  # The server keeps only one connection waiting.
    except TimeoutError:
        # While our own engine is its one client, a server leaves others waiting. Any other silence is absence.
        if is_in_use and address in _last_seen_s:
            times_s.append(_last_seen_s[address])
    except (OSError, ValueError, OverflowError):
        pass
    if times_s:
        _last_seen_s[address] = min(times_s)
    return min(times_s, default=None)
