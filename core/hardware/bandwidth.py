"""How fast this computer's cores read RAM, which is what limits generation on the CPU."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from core import paths
from core.hardware.machine import Cpu
from core.units import MIB

BLOCK_BYTES = 384 * MIB
"""Several times the largest desktop CPU's cache."""
PASSES = 8


def ram_bandwidth_gbps(cpu: Cpu, ram_bytes: int, ram_free_bytes: int) -> float | None:
    """Measured once for each CPU and amount of RAM, so that plans do not wander between runs."""
    path = paths.cache_folder() / "ram-bandwidth.json"
    key = f"{cpu.name}, {cpu.cores} cores, {round(ram_bytes / 2**30)} GiB"
    with suppress(OSError, ValueError, KeyError, TypeError):
        return float(json.loads(path.read_text(encoding="utf-8"))[key])
    if ram_free_bytes < 2 * BLOCK_BYTES:
        return None
    gbps = round(_measure(cpu.cores or 1), 1)
    with suppress(OSError), paths.replacing(path) as scratch:
        scratch.write_text(json.dumps({key: gbps}), encoding="utf-8")
    return gbps


def _measure(threads: int) -> float:
    import numpy as np

    shares = np.array_split(np.ones(BLOCK_BYTES // 4, np.uint32), threads)
    best_s = float("inf")
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(PASSES):
            started_s = time.perf_counter()
            list(pool.map(np.max, shares))  # NumPy releases the GIL.
            best_s = min(best_s, time.perf_counter() - started_s)
    return BLOCK_BYTES / best_s / 1e9
