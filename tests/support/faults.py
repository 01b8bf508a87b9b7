"""Real slowness and real failures, put on the engine's process from outside."""

import threading
import time
from contextlib import contextmanager, suppress

import psutil


def workers():
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            found += [child] * ("core.engine.worker" in child.cmdline())
    return found


@contextmanager
def meddling(act):
    """Calls `act` on every worker, again and again."""
    over = threading.Event()

    def meddle():
        while not over.is_set():
            for worker in workers():
                with suppress(psutil.Error):
                    while not over.is_set() and worker.status() != psutil.STATUS_ZOMBIE:
                        act(worker)
                        time.sleep(0.002)
            time.sleep(0.01)

    thread = threading.Thread(target=meddle)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def hold_back(worker, seconds=0.04):
    worker.suspend()
    time.sleep(seconds)
    worker.resume()
