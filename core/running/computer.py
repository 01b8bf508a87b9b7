"""A planner for this computer as it is now."""

from dataclasses import replace

from core.errors import RidgelineError
from core.hardware.detection import detect
from core.jobs import Job, Progress, wait_for
from core.planning.planner import Planner
from core.planning.wishes import Wishes
from core.running import measurements
from core.running.session import Session
from core.settings import Settings


def planner_here(wishes: Wishes, loaded: Session | None = None) -> Job[Planner]:
    """What the loaded model holds counts as free, since the next one replaces it."""
    yield Progress("Looking at this computer")
    rpc_servers = Settings(rpc=wishes.overrides.get("rpc")).rpc_servers
    machine = yield from wait_for(lambda: detect(rpc_servers, loaded.engine if loaded else None))
    if loaded:
        machine = loaded.as_if_unloaded(machine)
    try:
        return Planner(machine, measurements.recent_runs(machine))
    except RidgelineError as error:
        return Planner(replace(machine, warnings=(*machine.warnings, error.message)))
