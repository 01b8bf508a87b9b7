from hypothesis import given
from hypothesis import strategies as st

from core.chat.pieces import PROSE_CHARACTERS, Cursor, fenced, pieces_of

FRAGMENTS = [
    "word " * 90,
    "x" * 900,
    "\n",
    "\n\n",
    "```",
    "```py\n",
    "~~~\n",
    "  ",
    "- a\n",
    "|a|b|\n|-|-|\n",
    "|1|2|\n" * 99,
]


def split(source):
    return [piece[:2] for piece in pieces_of(source)]


def test_code_is_apart_from_prose():
    source = "1. Run:\n   ```sh title\n   ls\n     -l\n   ```\n2. Done\n````\n```\nopen"
    assert split(source) == [("1. Run:\n", None), ("ls\n  -l", "sh"), ("2. Done\n", None), ("```\nopen", "")]
    assert split(fenced("a\n````\nb", "md")) == [("a\n````\nb", "md")]


def test_a_long_table_repeats_its_head():
    pieces = split("| a | b |\n|---|--:|\n" + "| 1 | 2 |\n" * 500)
    assert len(pieces) > 2
    assert all(text.startswith("| a | b |\n|---|--:|\n| 1") for text, _ in pieces)
    assert sum(text.count("| 1 | 2 |") for text, _ in pieces) == 500


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25), st.integers(1, 700))
def test_streaming_gives_the_same_pieces_as_the_whole(fragments, step):
    source, cursor, finished, tail = "".join(fragments), Cursor(), [], []
    for length in range(step, len(source) + step, step):
        tail = []
        for piece in pieces_of(source[:length], cursor):
            (finished if piece.next else tail).append(piece[:2])
            cursor = piece.next or cursor
    assert finished + tail == split(source)
    assert all(len(text) <= 3 * PROSE_CHARACTERS + 900 for text, language in finished if language is None)
