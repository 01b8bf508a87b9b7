"""PDFs as attachments. pdf_reader.py does the reading."""

import queue
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from core.chat.message import Attachment
from core.child import Child, Exit
from core.errors import RidgelineError
from core.jobs import TICK, TICK_S, Job

MAX_PAGES = 2000
MAX_PICTURED_PAGES = 50
PATIENCE_S = 120
Pages: TypeAlias = Literal["text", "scans as pictures", "pictures"]


def read_pdf(path: Path, pages: Pages) -> Job[Attachment]:
    answers: queue.SimpleQueue[Attachment | RidgelineError | Exit] = queue.SimpleQueue()
    reader = Child("core.chat.pdf_reader", answers.put)
    try:
        reader.send((path.absolute(), pages))
        deadline_s = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline_s:
            with suppress(queue.Empty):
                answer = answers.get(timeout=TICK_S)
                if isinstance(answer, Attachment):
                    return answer
                if isinstance(answer, Exit):
                    raise RidgelineError(f"{path.name} is a broken PDF. Save or download it again.", answer.log)
                raise answer
            yield TICK
    finally:
        reader.kill()
    raise RidgelineError(f"{path.name} was still not read after {PATIENCE_S} s. Split it.")
