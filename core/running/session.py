"""A loaded model."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace

from core.chat.message import Message
from core.chat.prompt import PromptBuilder
from core.chat.reply import Reply, ReplyDelta, ReplyParser
from core.engine.protocol import Allocation, Generate, ModelInfo, Streamed, Usage
from core.engine.supervisor import Engine
from core.errors import RidgelineError
from core.hardware.machine import Gpu, Machine
from core.jobs import Job
from core.models import catalogue
from core.options import NO_OVERRIDES, Overrides
from core.planning.planner import LOCK_REFUSED, Plan
from core.planning.pools import Fit
from core.planning.speed import Run, placement_key
from core.running import measurements
from core.settings import SAMPLING_OPTIONS, Sampling, only

FEWEST_TOKENS_MEASURED = 16
FEWEST_PROMPT_TOKENS_MEASURED = 256


def sampling_for(plan: Plan, overrides: Overrides = NO_OVERRIDES) -> Sampling:
    """The model card's preset for the mode, under whatever the user set."""
    chosen = only({**plan.wishes.overrides, **overrides}, SAMPLING_OPTIONS)
    preset = catalogue.sampling_preset(
        plan.file, thinks=Sampling(**chosen).thinks, for_coding=plan.wishes.is_for_coding
    )
    return Sampling(**{**preset, **chosen})


class Session(AbstractContextManager["Session"]):
    def __init__(self, engine: Engine, plan: Plan, info: ModelInfo, allocation: Allocation) -> None:
        self.engine = engine
        self.plan = plan
        self.info = info
        self.allocation = allocation
        self.prompts = PromptBuilder(info)
        self.warnings = list(dict.fromkeys([*plan.warnings, *[LOCK_REFUSED] * info.lock_refused]))

    def __exit__(self, *exception: object) -> None:
        self.engine.close()

    @property
    def takes_every_core(self) -> bool:
        return self.plan.site != "gpu" and self.plan.settings.threads >= (os.cpu_count() or 1)

    def reply(self, messages: Sequence[Message], overrides: Overrides = NO_OVERRIDES) -> Job[Reply]:
        sampling = sampling_for(self.plan, overrides)
        if not self.info.sees_images:  # Earlier turns may have been with a model that does.
            messages = [*(replace(message, images=()) for message in messages[:-1]), *messages[-1:]]
        prompt = self.prompts.build(messages, thinks=sampling.thinks)
        parser = ReplyParser(starts_in_reasoning=prompt.starts_in_reasoning)
        usage = None
        with closing(self.engine.request(Generate(prompt.chunks, sampling, prompt.starts_in_reasoning))) as generation:
            try:
                while True:
                    event = next(generation)
                    if isinstance(event, Streamed):
                        usage = event.usage
                        event = ReplyDelta(*parser.feed(event.text), usage)
                    yield event
            except StopIteration as stop:
                usage, ending = stop.value.usage, stop.value.ending
            finally:
                # A reply that was stopped is a measurement too, but the engine stops first.
                generation.close()
                if usage:
                    self._measure(usage, has_images=any(message.images for message in messages))
        yield ReplyDelta(*parser.feed("", is_last=True), usage)
        return Reply(parser.reasoning, parser.text, usage, ending)

    def as_if_unloaded(self, machine: Machine) -> Machine:
        if self.engine.failure:
            return machine
        held = {pool.items.device: pool.needed_bytes for pool in self.plan.pools}

        def freed(gpu: Gpu) -> Gpu:
            return (
                gpu
                if gpu.free_bytes is None
                else replace(gpu, free_bytes=gpu.free_bytes + held.get(gpu.device or "", 0))
            )

        ram_free_bytes = machine.ram_free_bytes and machine.ram_free_bytes + self.engine.private_ram_bytes()
        return replace(machine, gpus=tuple(map(freed, machine.gpus)), ram_free_bytes=ram_free_bytes)

    def _measure(self, usage: Usage, *, has_images: bool) -> None:
        if usage.generated_tokens < FEWEST_TOKENS_MEASURED or not usage.tokens_per_s or not usage.first_token_s:
            return
        # A tight fit may be past the context cliff, and would teach the planner that every size is slow.
        if self.plan.fit is not Fit.COMFORTABLE:
            return
        plan, depth = self.plan, usage.prompt_tokens + usage.generated_tokens // 2
        expected = plan.planner.estimator.expected(plan.file, plan.settings, depth)
        evaluated = usage.prompt_tokens - usage.cached_tokens
        is_prompt_telling = evaluated >= FEWEST_PROMPT_TOKENS_MEASURED and not has_images
        run = Run(
            model=plan.file.model,
            placement=placement_key(plan.settings),
            site=plan.site,
            depth=depth,
            tokens_per_s=usage.tokens_per_s,
            expected_tokens_per_s=expected.tokens_per_s,
            prompt_tokens_per_s=evaluated / usage.first_token_s if is_prompt_telling else None,
            expected_prompt_tokens_per_s=expected.prompt_tokens_per_s,
        )
        # The reply matters more. The next look at this computer warns of a broken store.
        with suppress(RidgelineError):
            measurements.record(plan.planner.machine, run)
