import struct

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.errors import RidgelineError
from core.models import catalogue, header, library, shape


def test_agrees_with_the_gguf_package(random_model):
    path = random_model("tiny-moe")
    ours, theirs = header.read_file(path), gguf.GGUFReader(path)
    assert set(ours.tensors) == {(t.name, t.n_elements, t.n_bytes, t.tensor_type.name) for t in theirs.tensors}
    assert ours.metadata["qwen35moe.rope.dimension_sections"] == [11, 11, 10, 0]


@pytest.mark.parametrize(
    ("name", "family"),
    [("35b-a3b", "Qwen3.5-35B-A3B"), ("27b", "Qwen3.6-27B"), ("9b", "Qwen3.5-9B"), ("0.8b", "Qwen3.5-0.8B")],
)
def test_headers_give_the_published_parameter_counts(random_model, name, family):
    read, estimated = library.describe(str(random_model(name))).shape, catalogue.family(family).files[0].shape
    assert read.parameters == pytest.approx(estimated.parameters, abs=100)
    assert read.whole[2:] == estimated.whole[2:]
    assert read.number("vocab_size") == 248_320


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04", "not a GGUF"),
        (b"GGUF" + struct.pack("<I", 9), "version 9"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 1), "damaged"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 1), "cut short"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0) + bytes(8), "not a language model"),
    ],
)
def test_bad_files_are_named(tmp_path, content, complaint):
    (tmp_path / "bad.gguf").write_bytes(content)
    with pytest.raises(RidgelineError, match=f"bad.gguf.*{complaint}"):
        library.describe(str(tmp_path / "bad.gguf"))


def test_missing_weights_are_noticed(random_model, tmp_path):
    (tmp_path / "short.gguf").write_bytes(random_model("tiny-moe").read_bytes()[:-100])
    with pytest.raises(RidgelineError, match="cut short"):
        header.read_file(tmp_path / "short.gguf")


@given(st.dictionaries(st.integers(0, 1200) | st.integers(0, 30_000), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_gives_a_shape_or_a_sentence(random_model, damage):
    path = random_model("tiny-moe")
    with path.open("rb") as file:
        opening = bytearray(file.read(1 << 18))
    for offset, value in damage.items():
        opening[offset] = value
    try:
        read = header.read(lambda start, length: bytes(opening[start : start + length]), path.stat().st_size, "f", {})
        outcome = len(shape.from_headers([read], "f").layers)
    except RidgelineError as error:
        outcome = error.message.startswith("f ")
    assert outcome
