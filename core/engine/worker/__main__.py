import queue
import time
from typing import Any
from weakref import WeakValueDictionary

from core.child import connect_to_parent
from core.engine.protocol import Cancel
from core.engine.worker.cancellation import Cancellation

IDLE_S = 10
"""Saving a long conversation's state holds the engine up, so it waits for a lull."""


def main() -> None:
    commands: queue.SimpleQueue[tuple[int, Any, float, Cancellation]] = queue.SimpleQueue()
    cancellations: WeakValueDictionary[int, Cancellation] = WeakValueDictionary()

    def receive(message: tuple[int, Any]) -> None:
        # Noted here, on the listening thread, so that a decode in progress can see it.
        cancellation = cancellations.setdefault(message[0], Cancellation())
        if isinstance(message[1], Cancel):
            cancellation.cancel()
        commands.put((*message, time.perf_counter(), cancellation))

    send = connect_to_parent(receive)
    # Only now: loading llama.cpp can print, crash or hang in a driver.
    from core.engine.worker.dispatch import Dispatcher

    dispatcher = Dispatcher(send)
    while True:
        while not (dispatcher.is_generating and commands.empty()):
            try:
                dispatcher.handle(*commands.get(timeout=IDLE_S))
            except queue.Empty:
                dispatcher.save_states()
        dispatcher.step()


main()
