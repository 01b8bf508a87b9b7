from pathlib import Path
from typing import Any

import click

from core.cli import flags


@click.command()
@click.argument("model")
@click.option("-p", "--prompt", help="Answer this and exit. Without it, the chat is interactive.")
@click.option(
    "--attach", multiple=True, type=click.Path(path_type=Path), metavar="FILE", help="An image for the first message."
)
@flags.no_vision
@click.option("--load-anyway", is_flag=True, help="Load a model that the plan says does not fit.")
@flags.as_json
@flags.llama_flags
def chat(
    model: str,
    prompt: str | None,
    attach: tuple[Path, ...],
    no_vision: bool,
    load_anyway: bool,
    as_json: bool,
    **values: Any,
) -> None:
    """Talk to a model, fetching it first if need be."""
    from core.chat.images import read_image
    from core.chat.message import Message
    from core.cli import output, talking
    from core.errors import DoesNotFitError, RidgelineError
    from core.planning.wishes import Wishes
    from core.running import computer, loading

    if prompt is None and as_json:
        raise RidgelineError("--json needs --prompt.")
    if prompt is not None and not prompt.strip() and not attach:
        raise RidgelineError("--prompt is empty.")
    images = tuple(map(read_image, attach))
    wishes = Wishes(vision=not no_vision, overrides=flags.overrides_from(**values))
    try:
        session = output.run(loading.load(model, output.run(computer.planner_here(wishes)), wishes, anyway=load_anyway))
    except DoesNotFitError as error:
        raise RidgelineError(f"{error} --load-anyway tries it regardless.") from None
    with session:
        output.warn([*session.plan.planner.machine.warnings, *session.warnings])
        if prompt is None:
            talking.converse(session, images)
        elif as_json:
            talking.answer_as_json(session, Message("user", prompt, images=images))
        else:
            talking.answer(session, [Message("user", prompt, images=images)])
