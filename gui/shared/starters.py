"""How the starter models are offered."""

from collections.abc import Callable
from functools import partial

from core.models import catalogue, names
from core.units import file_size_text
from gui.shared.host import Order
from gui.shared.widgets import Button

_OFFERS = {
    names.STARTER: ("Starter", "It chats, and is often wrong."),
    names.STARTER_VISION: ("Vision starter", "It also sees images, and is often wrong."),
}


def starter_buttons(start: Callable[[Order], object], role: str = "") -> list[Button]:
    buttons = []
    for starter, (text, ability) in _OFFERS.items():
        file = catalogue.find(starter)
        assert file
        size = file_size_text(file.size_bytes + (file.projector.size_bytes if file.projector else 0))
        tip = f"{file.family}, {size}: a tiny model for trying Ridgeline out. {ability}"
        buttons.append(Button(text, partial(start, Order.for_starter(starter)), role, tip=tip))
    return buttons
