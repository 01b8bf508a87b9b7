import psutil
import pytest
from PIL import Image
from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QDesktopServices

from core.hardware.machine import Gpu
from core.hardware.sensors import Reading
from core.units import GIB
from gui.chat.markdown import TextView
from gui.shared.host import Order
from tests.support.machines import flags


@pytest.fixture
def load(user, window, random_model):
    def loaded(text="-c 65536 --ignore-eos"):
        window.downloads.fetch(Order(str(random_model("tiny-moe")), "tiny", flags(text)))
        user.wait_for_the_model()
        return window.chat

    return loaded


def test_without_a_model_it_says_what_to_do(user, window):
    user.click(window.page_buttons[window.chat])
    assert (window.chat.welcome.title.text(), window.chat.composer.send.isEnabled()) == ("No model is loaded", False)
    user.press("Choose a model")
    assert window.choose.isVisible()


def test_streaming_stop_and_new_chat(user, window, load):
    chat = load()
    reply = user.ask("Go on for ever")
    user.wait(reply.text.toPlainText)
    first = reply.text.toPlainText()
    user.wait(lambda: len(reply.text.toPlainText()) > len(first))
    user.click(chat.composer.stop)
    user.wait(lambda: not chat.is_replying)
    assert reply.footer.text().endswith("Stopped.")

    user.ask("Again")
    user.click(chat.new_chat)
    user.wait(lambda: not chat.is_replying)
    assert (chat.welcome.isVisible(), window.gauges.context.value.text()) == (True, "0 / 65,536")


def test_a_killed_engine_leaves_the_text_a_reason_and_reload(user, window, load):
    chat = load()
    reply = user.ask("Go on for ever")
    user.wait(reply.text.toPlainText)
    psutil.Process(window.host.session.engine.pid).kill()
    user.wait(chat.notice.isVisible)
    assert chat.notice.message.text().startswith("The engine")
    assert (bool(reply.text.toPlainText()), reply.footer.text().endswith("Interrupted.")) == (True, True)

    user.press("Reload")
    user.wait_for_the_model()
    assert not chat.notice.isVisible()
    user.wait(user.ask("More").text.toPlainText)
    assert len(chat.transcript.views) == 4


def test_a_message_sent_while_loading_waits_for_the_model(user, window, random_model):
    window.host.load(Order(str(random_model("tiny-moe")), "tiny", flags("-c 512 -n 8 --ignore-eos")))
    user.enter(window.chat.composer.editor, "Early")
    assert window.chat.transcript.views == []
    user.wait(lambda: window.chat.transcript.views and not window.chat.is_replying)
    assert [(message.role, bool(message.text)) for message in window.chat.transcript.messages] == [
        ("user", True),
        ("assistant", True),
    ]


def test_an_engine_killed_while_idle_is_noticed(user, window, load):
    chat = load()
    psutil.Process(window.host.session.engine.pid).kill()
    user.wait(chat.notice.isVisible)
    assert window.gauges.model.title.text() == "MODEL · STOPPED"


def test_only_the_last_of_several_orders_is_left_running(user, window, random_model):
    for name in ("tiny-moe", "tiny-llama", "tiny-gemma3"):
        window.host.load(Order(str(random_model(name)), name, flags("-c 512")))
    user.wait(lambda: not window.host.is_loading)
    workers = [child for child in psutil.Process().children() if "core.engine.worker" in child.cmdline()]
    assert window.host.session.plan.file.shape.architecture == "gemma3"
    assert window.host.session.engine.pid in [worker.pid for worker in workers]
    user.wait(lambda: sum(worker.is_running() for worker in workers) == 1)


def test_a_message_too_long_for_the_context_goes_back_to_the_editor(user, load):
    chat = load("-c 256")
    user.ask("x" * 300)
    user.wait(chat.notice.isVisible)
    assert "the context holds 256" in chat.notice.message.text()
    assert (chat.composer.draft.text, chat.transcript.views) == ("x" * 300, [])


def test_reasoning_is_folded_away(user, load):
    chat = load("-c 512 -n 30 --ignore-eos --reasoning-budget 10")
    user.click(chat.thinking)
    assert user.answer_to("Think")
    reply = chat.transcript.views[-1]
    assert not reply.reasoning.isVisible()
    user.click(reply.toggle)
    assert reply.reasoning.toPlainText().split() == reply.message.reasoning.split() != []


def test_the_vision_starter_sees_an_attached_image(user, window, installed_starters, tmp_path):
    Image.new("RGB", (99, 99), "green").save(tmp_path / "green.png")
    user.press("Vision starter")
    user.wait_for_the_model()
    window.chat.composer.attach_file(tmp_path / "green.png")
    user.wait(lambda: window.chat.composer.draft.images)
    assert "green" in user.answer_to("What colour is this image?").lower()


def test_the_vram_gauge(window):
    def shown(*gpus):
        window.gauges.show_reading(Reading(32 * GIB, 8 * GIB, gpus))
        return [gauge.value.text() for gauge in window.gauges.vram]

    integrated = Gpu("Radeon 780M", is_unified=True)
    assert shown() == ["No GPU"]
    assert shown(integrated) == ["Shares RAM"]
    assert shown(integrated, Gpu("A", 16 * GIB, 4 * GIB), Gpu("B", 8 * GIB)) == ["12.0 / 16.0 GiB", "Not reported"]


def test_markdown_is_rendered_and_stays_text(themed, qtbot, tmp_path, monkeypatch):
    view, opened = TextView("Reply", is_markdown=True), []
    qtbot.addWidget(view)
    view.show_text(f"**Bold**\n\n```python\nx = 1 < 2\n```\n\n![secret]({tmp_path}/a.png) <img src='{tmp_path}/a.png'>")
    assert view.toPlainText().split()[:6] == ["Bold", "x", "=", "1", "<", "2"]
    assert "<img src=" in view.toPlainText()
    assert not any(text_format.isImageFormat() for text_format in view.document().allFormats())

    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    for address in (f"file://{tmp_path}", "https://example.org"):
        view.anchorClicked.emit(QUrl(address))
    assert opened == [QUrl("https://example.org")]


def test_shift_enter_starts_a_new_line(qtbot, load):
    chat = load()
    qtbot.keyClicks(chat.composer.editor, "one")
    qtbot.keyClick(chat.composer.editor, Qt.Key.Key_Return, Qt.KeyboardModifier.ShiftModifier)
    qtbot.keyClicks(chat.composer.editor, "two")
    assert (chat.composer.draft.text, chat.is_replying) == ("one\ntwo", False)
