import threading

import pytest

from core.jobs import Progress, pause, wait_for
from gui.shared.tasks import Task


def works():
    yield Progress("halfway")
    return 7


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (works, ["progressed", "done"]),
        (lambda: wait_for(lambda: 1 / 0), ["failed"]),
        (lambda: pause(600), ["cancelled"]),
    ],
)
def test_a_task_ends_once_on_the_gui_thread(qtbot, job, expected):
    task, heard = Task(job()), []
    for name in ("progressed", "done", "failed", "cancelled"):
        getattr(task, name).connect(lambda *_, name=name: heard.append((name, threading.current_thread())))
    with qtbot.waitSignal(task.ended):
        if expected == ["cancelled"]:
            task.cancel()
    qtbot.wait(100)
    assert heard == [(name, threading.main_thread()) for name in expected]
