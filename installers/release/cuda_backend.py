"""What the CUDA edition adds: a folder with the backend, NVIDIA's libraries and their licences."""

import os
import sys
from pathlib import Path

from installers.console import SetupError
from installers.release import binaries, conda, portable_engine, workshop
from installers.release.portable_engine import RECIPES
from installers.release.workshop import DIST, System

ARCHITECTURES = "60-virtual;61-real;70-virtual;75-real;80-virtual;86-real;89-real;90-virtual;120a-real"
"""Machine code for every GeForce from the GTX 10 series on. For other cards, a recent driver compiles it once."""
LICENCES = "licences"


def build(architectures: str) -> Path:
    """For the system that this runs on: nvcc does not cross-compile."""
    options = {"GGML_CUDA": "ON", "GGML_CUDA_NCCL": "OFF", "CMAKE_CUDA_ARCHITECTURES": architectures}
    return _for_windows(options) if sys.platform == "win32" else _for_linux(options)


def brought_from_windows() -> Path:
    if not ((place := _folder("windows")) / "ggml-cuda.dll").is_file():
        raise SetupError(f"Run `run release cuda-backend` on Windows, and copy the folder that it makes to {place}.")
    return place


def _folder(system: System) -> Path:
    return DIST / f"cuda-{system}"


def _for_linux(options: dict[str, str]) -> Path:
    toolkit = conda.environment("cuda-linux")
    built = portable_engine.compile_target(
        portable_engine.build_folder("linux-cuda", "compilers", "cuda-linux"),
        "ggml-cuda",
        {**options, "CMAKE_CUDA_COMPILER": toolkit / "bin/nvcc", "CMAKE_TOOLCHAIN_FILE": RECIPES / "linux-cuda.cmake"},
        [conda.environment("compilers") / "bin"],
    )
    place = workshop.emptied(_folder("linux"))
    backend = workshop.copy(built / "libggml-cuda.so", place / "libggml-cuda.so")
    binaries.look_beside_itself(backend)
    for library in binaries.needed_among(toolkit.glob("lib/libcu[bd]*.so.*"), [backend]):
        workshop.copy(library, place / library.name)
    cublas = next(package for package in conda.packages("cuda-linux") if package.name == "libcublas")
    workshop.copy(cublas.licence_folder, place / LICENCES)
    return place


def _for_windows(options: dict[str, str]) -> Path:
    if not (named := os.environ.get("CUDA_PATH")):
        raise SetupError("Install the CUDA toolkit, 12.8 or 12.9, and run this in Visual Studio's x64 command prompt.")
    toolkit = Path(named)
    # The ggml-base that it will meet is MinGW's, which has no OpenMP. They share only a C interface.
    msvc = {"CMAKE_C_COMPILER": "cl", "CMAKE_CXX_COMPILER": "cl", "GGML_OPENMP": "OFF"}
    built = portable_engine.compile_target(
        portable_engine.build_folder("windows-cuda"), "ggml-cuda", options | msvc, [toolkit / "bin"]
    )
    place = workshop.emptied(_folder("windows"))
    for library in (built / "ggml-cuda.dll", *toolkit.glob("bin/cudart64_*.dll"), *toolkit.glob("bin/cublas*64_*.dll")):
        workshop.copy(library, place / library.name)
    texts = [*toolkit.glob("EULA*"), *toolkit.glob("LICENSE*")]
    for text in texts:
        workshop.copy(text, place / LICENCES / text.name)
    return place
