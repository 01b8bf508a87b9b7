import threading

import pytest

from core.jobs import TransferProgress, finish, wait_for


def test_a_blocking_call_gives_its_result_or_its_error():
    assert finish(wait_for(lambda: 42)) == 42
    assert finish(wait_for(lambda: None)) is None
    with pytest.raises(ZeroDivisionError):
        finish(wait_for(lambda: 1 / 0))


def test_a_blocked_call_can_be_cancelled():
    release = threading.Event()
    job = wait_for(release.wait)
    next(job)
    job.close()
    release.set()
    assert list(job) == []


def test_transfer_figures():
    assert (
        TransferProgress("", 2_000_000_000, 14_000_000_000, 20e6).figures
        == "2.0 GB of 14.0 GB · 20.0 MB/s · 10 min left"
    )
    assert TransferProgress("", 0, 5_000_000, None).figures == "0 MB of 5 MB"
