"""`ridgeline download` beside `hf download`, from one loopback server. Needs the file's size in free disk.

python -m benchmarks.downloads [--size-gb 15] [--link-mb-per-s N] [--repeats 3]
"""

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.report import report, scratch_home
from tests.support import random_models, sparse
from tests.support.hub import LoopbackHub

MODEL, SMALL_MODEL = "someone/large-GGUF/large-Q4_K_M.gguf", "someone/small-GGUF/small-Q4_K_M.gguf"
RIDGELINE = [sys.executable, "-m", "gui", "download"]
HF = [str(Path(sys.executable).with_name("hf")), "download"]


def timed(command: list[str], scratch: Path) -> tuple[float, float]:
    """Seconds, and the most resident memory in MB."""
    peak_bytes, started_s = 0, time.perf_counter()
    environment = os.environ | {"RIDGELINE_HOME": str(scratch), "HF_HOME": str(scratch)}
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.02)
    elapsed_s = time.perf_counter() - started_s
    assert process.returncode == 0, command
    shutil.rmtree(scratch)
    return elapsed_s, peak_bytes / 1e6


def compare(folder: Path, hub: LoopbackHub, size_gb: float, repeats: int) -> None:
    # A real header before a hole, so that the server reads no disk.
    source = random_models.write(folder / "large.gguf", "tiny-llama")
    hub.publish(SMALL_MODEL, Path(shutil.copy(source, folder / "small.gguf")))
    sparse.grow(source, round(size_gb * 1e9))
    started_s = time.perf_counter()
    with source.open("rb") as file:
        hub.publish(MODEL, source, hashlib.file_digest(file, "sha256").hexdigest())
    report("Reading and hashing alone", 1000 * size_gb / (time.perf_counter() - started_s), "MB/s")

    _, baseline_mb = timed([*RIDGELINE, SMALL_MODEL], folder / "run")
    repository, _, name = MODEL.rpartition("/")
    rounds = [
        (timed([*RIDGELINE, MODEL], folder / "run"), timed([*HF, repository, name], folder / "run"))
        for _ in range(repeats)
    ]
    ours_s, theirs_s = (statistics.median(each[side][0] for each in rounds) for side in (0, 1))
    ours_mb, theirs_mb = (max(each[side][1] for each in rounds) for side in (0, 1))
    report(f"ridgeline download, {size_gb:g} GB", ours_s, "s")
    report(f"hf download, {size_gb:g} GB", theirs_s, "s")
    report("Our time over theirs", ours_s / theirs_s, "×", at_most=1)
    report("Our peak memory", ours_mb, "MB")
    report("Their peak memory", theirs_mb, "MB")
    report("Our memory beyond a 2 MB download's", ours_mb - baseline_mb, "MB", at_most=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-gb", type=float, default=15)
    parser.add_argument("--link-mb-per-s", type=float, help="Hold the server to a network's speed.")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    hub = LoopbackHub()
    hub.bytes_per_s = options.link_mb_per_s and options.link_mb_per_s * 1e6
    os.environ.update(
        HF_ENDPOINT=hub.endpoint,
        HF_TOKEN="none",
        HF_HUB_DISABLE_XET="1",
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HUB_DISABLE_UPDATE_CHECK="1",
    )
    with scratch_home() as folder:
        compare(folder, hub, options.size_gb, options.repeats)
    hub.close()


if __name__ == "__main__":
    main()
