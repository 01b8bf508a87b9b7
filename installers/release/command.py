"""`./run release`."""

import argparse
import sys
from pathlib import Path

from installers.console import SetupError, say
from installers.release import bundle, conda, cuda_backend, linux, pypi, windows, workshop
from installers.release.workshop import DIST

INSTALLERS = ("deb", "run", "exe")
MAX_BYTES_WITHOUT_CUDA = 250_000_000


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("./run release", description="Build installers into dist/.")
    parser.add_argument(
        "targets",
        nargs="*",
        help="deb, run, exe (all three if none is named); cuda-backend, for this system; or relock",
    )
    parser.add_argument("--cuda", action="store_true", help="the CUDA edition; exe needs dist/cuda-windows")
    parser.add_argument("--cuda-architectures", default=cuda_backend.ARCHITECTURES, metavar="LIST")
    asked = parser.parse_args(arguments)
    targets = asked.targets or INSTALLERS
    if unknown := set(targets) - {*INSTALLERS, "cuda-backend", "relock"}:
        parser.error(f"there is no target {unknown.pop()}")
    if sys.platform != "linux" and set(targets) != {"cuda-backend"}:
        raise SetupError("Installers are built on Linux, the one for Windows too.")

    DIST.mkdir(exist_ok=True)
    if "relock" in targets:
        conda.relock()
        pypi.relock()
    if "cuda-backend" in targets:
        say(str(cuda_backend.build(asked.cuda_architectures)))
    if "exe" in targets:
        assembled = bundle.assemble("windows", cuda_backend.brought_from_windows() if asked.cuda else None)
        _publish(windows.setup(assembled), asked.cuda)
    if packers := [pack for name, pack in (("deb", linux.deb), ("run", linux.self_extracting)) if name in targets]:
        assembled = bundle.assemble("linux", cuda_backend.build(asked.cuda_architectures) if asked.cuda else None)
        libraries = linux.finish(assembled)
        for pack in packers:
            _publish(pack(assembled, libraries), asked.cuda)
    return 0


def _publish(installer: Path, has_cuda: bool) -> None:
    size_bytes = installer.stat().st_size
    if size_bytes > MAX_BYTES_WITHOUT_CUDA and not has_cuda:
        raise SetupError(f"{installer.name} has grown past {MAX_BYTES_WITHOUT_CUDA / 1e6:.0f} MB.")
    checksum = f"{workshop.sha256_of(installer)}  {installer.name}\n"
    installer.with_name(f"{installer.name}.sha256").write_text(checksum, encoding="utf-8")
    say(f"{installer}, {size_bytes / 1e6:.0f} MB")
