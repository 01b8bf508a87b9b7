import queue
from typing import Any

from core.child import connect_to_parent
from core.engine.protocol import Cancel


def main() -> None:
    commands: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
    cancelled: set[int] = set()

    def receive(message: tuple[int, Any]) -> None:
        # Noted here, on the listening thread, so that a decode in progress can see it.
        if isinstance(message[1], Cancel):
            cancelled.add(message[0])
        commands.put(message)

    send = connect_to_parent(receive)
    # Only now: loading llama.cpp can print, crash or hang in a driver.
    from core.engine.worker.dispatch import Dispatcher

    dispatcher = Dispatcher(send, cancelled)
    while True:
        while not (dispatcher.is_generating and commands.empty()):
            dispatcher.handle(*commands.get())
        dispatcher.step()


main()
