"""Notices a reply that stays far slower than it should be, and says why and what would help."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from core.chat.reply import ReplySoFar
from core.engine.protocol import Usage
from core.hardware.drivers.reader import GpuReader
from core.jobs import Event, Job, T, relayed
from core.lab.vitals import Cause, Vitals, diagnose
from core.options import Overrides
from core.planning.planner import Plan
from core.running.session import Session
from core.settings import CONTEXT_STEP
from core.units import speed_text

WINDOW_S = 2
SLOW_WINDOWS = 3
SLOW_SHARE = 0.5
"""Of the low end of the expected range."""
QUICK_ENOUGH_TOKENS_PER_S = 100
"""More is never expected: above it, the program's own overheads show, and nobody waits."""
_SMALLEST_CONTEXT = 2048


@dataclass(frozen=True)
class Slowdown(Event):
    tokens_per_s: float
    expected_tokens_per_s: float
    cause: Cause
    fix: str
    """What loading again with `overrides` does."""
    overrides: Overrides

    @property
    def sentence(self) -> str:
        return (
            f"This reply runs at {speed_text(self.tokens_per_s)} tok/s, and about "
            f"{speed_text(self.expected_tokens_per_s)} was expected. {_LEADS[self.cause.kind]} {self.cause.evidence}"
        )


_LEADS = {
    "shared GPU memory": "The GPU's memory has overflowed.",
    "paging": "The model is being paged out.",
    "GPU taken": "The GPU is being shared.",
    "CPU taken": "The CPU is being shared.",
    "CPU fallback": "Work has fallen back to the CPU.",
    "unknown": "The cause is unknown.",
}


class Pace:
    """Judges one reply, window by window, against what is expected at its depth."""

    def __init__(self, plan: Plan) -> None:
        self.slow_windows = 0
        self.tokens_per_s = self.expected_tokens_per_s = 0.0
        self._plan = plan
        self._since: Usage | None = None

    def note(self, usage: Usage) -> bool:
        """Returns whether a window has just ended."""
        if not usage.generated_tokens:
            return False
        self._since = since = self._since or usage
        if (elapsed_s := usage.generation_s - since.generation_s) < WINDOW_S:
            return False
        speed = self._plan.speed_at(usage.context_used)
        self._since, self.expected_tokens_per_s = usage, speed.tokens_per_s
        self.tokens_per_s = (usage.generated_tokens - since.generated_tokens) / elapsed_s
        is_slow = self.tokens_per_s < SLOW_SHARE * min(speed.range[0], QUICK_ENOUGH_TOKENS_PER_S)
        self.slow_windows = self.slow_windows + 1 if is_slow else 0
        return True


def watched(session: Session, replying: Job[T]) -> Job[T]:
    """Passes a reply's events on, and adds at most one Slowdown."""
    pace, has_spoken = Pace(session.plan), False
    before: Vitals | None = None
    session.is_slowed = False

    def with_verdict(event: Event) -> Iterator[Event]:
        nonlocal before, has_spoken
        yield event
        usage = event.message.usage if isinstance(event, ReplySoFar) else None
        if has_spoken or not (usage and pace.note(usage)):
            return
        if pace.slow_windows == 1:
            before = Vitals.of(session.engine.pid, ())
        elif before and pace.slow_windows == SLOW_WINDOWS:
            has_spoken = True
            slowdown = _explain(session, pace, before)
            # Against a mere estimate, a slowness with no cause is simply this computer's speed.
            session.is_slowed = slowdown.cause.kind != "unknown" or session.plan.speed.basis == "measured"
            yield slowdown

    return (yield from relayed(replying, with_verdict))


def fix_for(plan: Plan, cause: Cause) -> tuple[str, Overrides]:
    settings = plan.settings
    if cause.kind == "CPU taken" and plan.site != "gpu" and settings.threads > 1:
        threads = settings.threads // 2
        return f"Use {threads} thread{'s' * (threads > 1)}", {"threads": threads, "threads_batch": threads}
    if cause.kind in ("CPU fallback", "unknown") and (cache_type := plan.faster_cache_type):
        return f"Use a {cache_type} cache", {"cache_type_k": cache_type, "cache_type_v": cache_type}
    if cause.kind in ("shared GPU memory", "paging", "unknown") and settings.ctx_size > _SMALLEST_CONTEXT:
        size = max(settings.ctx_size // 2 // CONTEXT_STEP * CONTEXT_STEP, _SMALLEST_CONTEXT)
        return f"Use a context of {size:,}", {"ctx_size": size}
    return "Plan again for what is free", {}


def _explain(session: Session, pace: Pace, before: Vitals) -> Slowdown:
    after = Vitals.of(session.engine.pid, ())
    if session.plan.pools[:-1]:
        with GpuReader() as reader:
            after = replace(after, gpus=reader.read().gpus)
    cause = diagnose(session.plan, before, after)
    return Slowdown(pace.tokens_per_s, pace.expected_tokens_per_s, cause, *fix_for(session.plan, cause))
