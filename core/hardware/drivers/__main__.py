import importlib
import queue

from core.child import connect_to_parent
from core.hardware.drivers.report import Report


def main() -> None:
    questions: queue.SimpleQueue[str] = queue.SimpleQueue()
    send = connect_to_parent(questions.put)
    while True:
        adapter = questions.get()
        try:
            send(importlib.import_module(f"core.hardware.drivers.{adapter}").read())
        except Exception as error:
            send(Report(warnings=(f"A graphics driver gave an answer that could not be read ({error!r}).",)))


main()
