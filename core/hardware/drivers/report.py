"""What an adapter answers."""

from dataclasses import dataclass

from core.hardware.machine import Gpu

VENDOR_NAMES = {0x10DE: "NVIDIA GPU", 0x1002: "AMD Radeon Graphics", 0x8086: "Intel Graphics"}


@dataclass(frozen=True)
class Report:
    gpus: tuple[Gpu, ...] = ()
    warnings: tuple[str, ...] = ()


def pci_id(vendor: int, device: int, revision: int | None = None) -> str:
    return f"{vendor:04x}:{device:04x}" + ("" if revision is None else f"/{revision:02x}")
