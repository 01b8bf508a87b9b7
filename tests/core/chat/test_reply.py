import pytest

from core.chat.reply import ReplyParser


@pytest.mark.parametrize(
    ("starts_in_reasoning", "generated", "reasoning", "text"),
    [
        (False, " Hello\n\nthere ", "", "Hello\n\nthere "),
        (True, "Let me see.\n</think>\n\nIt is 4.", "Let me see.", "It is 4."),
        (False, "<think>\na < b\n</think>\nYes", "a < b", "Yes"),
        (False, "<think>\n\n</think>\n\nHi", "", "Hi"),
        (False, "</think>Hi", "", "Hi"),
        (True, "some models use <tool_call> tags</think>Hi", "some models use <tool_call> tags", "Hi"),
        (False, "Write <think> and </think>.", "", "Write <think> and </think>."),
        (True, "never closed </thi", "never closed </thi", ""),
        (False, "<th", "", "<th"),
    ],
)
def test_at_every_split(starts_in_reasoning, generated, reasoning, text):
    for pieces in [list(generated), *([generated[:cut], generated[cut:]] for cut in range(len(generated)))]:
        parser = ReplyParser(starts_in_reasoning=starts_in_reasoning)
        for piece in pieces:
            parser.feed(piece)
            assert (reasoning.startswith(parser.reasoning), text.startswith(parser.text)) == (True, True)
        parser.feed("", is_last=True)
        assert (parser.reasoning, parser.text) == (reasoning, text)
