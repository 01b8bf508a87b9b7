import time


def wait_until(condition, meanwhile=lambda: None, every_s=0.01, patience_s=60):
    deadline_s = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s, "It never happened."
        meanwhile()
        time.sleep(every_s)
    return found
