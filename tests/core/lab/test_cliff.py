"""The search, on simulated devices."""

import itertools
import random

import numpy as np
import pytest

from core.errors import RidgelineError
from core.jobs import TICK, finish
from core.lab.cliff import Cliff, CliffSearch, sweep_sizes

RUNS = 1000
SIZES = sweep_sizes(4096, 262_144)
# An RTX 5080 under Windows, as willbnu/Qwen-3.5-16G-Vram-Local published it.
PUBLISHED = {65_536: 109, 98_304: 109, 131_072: 119, 143_360: 115, 151_552: 114, 155_648: 114, 155_904: 125}
PUBLISHED |= {156_160: 9, 163_840: 10, 196_608: 8, 229_376: 9, 262_144: 9}


def published(size):
    return float(np.interp(size, list(PUBLISHED), list(PUBLISHED.values())))


def search(curve, seed=None):
    """With a seed, 10 % noise, and one sample in twenty a stray: mostly far too slow, now and then too fast."""
    noise = random.Random(seed)

    def measure(size):
        yield TICK
        if seed is None:
            return curve(size)
        stray = noise.choice([0.05, 0.1, 0.3, 0.5, 2]) if noise.random() < 0.05 else 1
        return curve(size) * noise.gauss(1, 0.1) * stray

    searching = CliffSearch(measure)
    try:
        return finish(searching.run(SIZES)), len(searching.speeds)
    except RidgelineError:
        return "inconclusive", len(searching.speeds)


@pytest.mark.parametrize(
    "slow_share", [None, 0.08, 8.5 / 22, 0], ids=["published", "spill", "a GTX 1070's fall", "failure"]
)
def test_it_is_exact_in_twenty_sizes(slow_share):
    exact = 0
    for seed in range(RUNS):
        edge = 155_904 if slow_share is None else 256 * random.Random(-seed).randrange(16, 1024)

        def curve(size, edge=edge):
            return (
                published(size) if slow_share is None else (100 - size / 26_000) * (1 if size <= edge else slow_share)
            )

        cliff, sizes = search(curve, seed)
        exact += cliff == Cliff(edge, edge + 256, False) and sizes <= 20
    assert exact >= 0.99 * RUNS


@pytest.mark.parametrize("fall", [0, 0.2, 0.5])
def test_it_finds_no_cliff_on_a_flat_or_gently_falling_curve(fall):
    false = sum(search(lambda size: 100 * (1 - fall * size / 262_144), seed)[0] is not None for seed in range(RUNS))
    assert false < 0.01 * RUNS


def test_a_computer_that_slows_down_meanwhile_gives_no_answer():
    speeds = itertools.chain([100] * 7, itertools.repeat(20))
    assert search(lambda size: next(speeds))[0] == "inconclusive"


def test_a_fall_over_a_few_thousand_tokens_is_a_cliff():
    cliff, _ = search(lambda size: float(np.interp(size, [150_000, 156_000], [120, 9])))
    assert 150_000 < cliff.last_fast < cliff.first_slow < 156_000


@pytest.mark.parametrize("shift", [-1000, 1000])
def test_sides_that_disagree_widen_the_bracket(shift):
    seen = set()

    def curve(size):
        edge = 100_096 + shift * ({100_096, 100_352} <= seen and len(seen) > 5 and curve.calls > 2)
        seen.add(size)
        curve.calls += {100_096, 100_352} <= seen
        return 100 if size <= edge else 9

    curve.calls = 0
    cliff, _ = search(curve)
    assert (cliff.is_widened, cliff.last_fast <= 100_096 + shift < cliff.first_slow) == (True, True)
