"""The engine's ways to reach a device. An installed app keeps its GPU backends apart, to load only when asked."""

import importlib.util
import os
import sys
from pathlib import Path

DEVICE_PREFIXES = {"cuda": "CUDA", "vulkan": "Vulkan", "rocm": "ROCm", "metal": "MTL", "sycl": "SYCL", "rpc": "RPC"}
"""How the engine names each backend's devices."""
CHOOSABLE = ("cuda", "vulkan")
"""The faster first."""
GPU_FOLDER_NAME = "gpu"


def title(backend: str) -> str:
    return DEVICE_PREFIXES.get(backend, "CPU")


def of_device(name: str) -> str | None:
    return next((backend for backend, prefix in DEVICE_PREFIXES.items() if name.startswith(prefix)), None)


def library_folder() -> Path:
    package = importlib.util.find_spec("llama_cpp")
    return Path(package.origin if package and package.origin else "llama_cpp").with_name("lib")


def module(backend: str) -> Path | None:
    """The library to load for it. An engine built from source has its one GPU backend linked in."""
    folder = Path(os.environ.get("RIDGELINE_BACKEND_FOLDER") or library_folder() / GPU_FOLDER_NAME)
    path = folder / _file_name(backend)
    return path if path.is_file() else None


def installed() -> list[str]:
    return [backend for backend in CHOOSABLE if module(backend) or (library_folder() / _file_name(backend)).is_file()]


def _file_name(backend: str) -> str:
    return f"ggml-{backend}.dll" if sys.platform == "win32" else f"libggml-{backend}.so"
