"""GPUtil, contained. It takes any line that nvidia-smi prints for a GPU, so it is given only those that are."""

import math
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

from core.child import NO_CONSOLE
from core.hardware.drivers.report import Report
from core.hardware.machine import Gpu
from core.units import MIB

_COLUMNS = 12
_MEMORY_COLUMNS = slice(3, 6)


def read() -> Report:
    # GPUtil wants one function of distutils, which left Python in 3.12.
    sys.modules["distutils"] = SimpleNamespace(spawn=SimpleNamespace(find_executable=shutil.which))  # type: ignore[assignment]
    from GPUtil import GPUtil

    complaints: list[str] = []

    def run_and_clean(command: list[str], **_: object) -> SimpleNamespace:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", creationflags=NO_CONSOLE)
        rows = [row for line in result.stdout.splitlines() if len(row := line.split(", ")) == _COLUMNS]
        if not rows:
            complaints.append((result.stdout + result.stderr).strip() or "No devices were found")
        for row in rows:
            if row[_MEMORY_COLUMNS][0] == "0":  # GPUtil divides by the total.
                row[_MEMORY_COLUMNS] = ["[N/A]"] * 3
        cleaned = "".join(", ".join(row) + os.linesep for row in rows)
        return SimpleNamespace(communicate=lambda: (cleaned.encode(), None))

    GPUtil.Popen = run_and_clean
    gpus = [Gpu(gpu.name, _bytes(gpu.memoryTotal), _bytes(gpu.memoryFree)) for gpu in GPUtil.getGPUs()]
    return Report(tuple(gpus), tuple(map(advice_for, complaints)))


def advice_for(complaint: str) -> str:
    if "mismatch" in complaint.lower():
        return "The NVIDIA driver was updated since the computer started. Reboot to use the GPU."
    if "no devices" in complaint.lower():
        return "The NVIDIA driver is installed but finds no GPU, so the CPU runs models."
    reason = complaint.splitlines()[0].partition(". ")[0].rstrip(".")
    return f"The NVIDIA driver is not running ({reason}). Install or reload it to use the GPU."


def _bytes(mib: float) -> int | None:
    return None if math.isnan(mib) else round(mib * MIB)
