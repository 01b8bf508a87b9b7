"""Text files in the encodings that people really have."""

import codecs
import locale
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_LEGACY = "cp1252 cp1250 cp1251 cp932 gb18030 cp949 big5 euc_jp koi8_r cp1253 cp1254 cp1255 cp1256 cp874".split()  # noqa: SIM905
_UNLIKE_LATIN = re.compile(r"\ufffd|[À-ÿ]{3}|[^\0-\x7f]{5}|[^\W\d][¡-¬¯³¶-¹¼-¿][^\W\d]")
"""Long runs of accents, or a symbol inside a word. Statistics alone take short Western files for rarities."""
_SAMPLE_BYTES = 4096
_BINARY = re.compile(r"[\x00-\x06\x0e-\x19]")


def decode(raw: bytes) -> tuple[str, str] | None:
    """The text, with Unix line ends, and its encoding. None if it is not text."""
    encoding = _unicode_encoding(raw) or _legacy_encoding(raw)
    if not encoding:
        return None
    text = raw.decode(encoding, "replace")
    if len(_BINARY.findall(text, 0, _SAMPLE_BYTES)) > 1 + min(len(text), _SAMPLE_BYTES) // 100:
        return None
    return re.sub(r"\r\n?", "\n", text).replace("\0", ""), encoding.removesuffix("-sig")


def _unicode_encoding(raw: bytes) -> str | None:
    if marked := next((encoding for mark, encoding in _MARKS.items() if raw.startswith(mark)), None):
        return marked
    even, odd = (raw[start:_SAMPLE_BYTES:2].count(0) for start in (0, 1))
    if max(even, odd) > 10 * min(even, odd) + min(len(raw), _SAMPLE_BYTES) // 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    # A log may be UTF-8 but for a stray byte, or cut in the middle of a character.
    text = raw.decode("utf-8", "replace")
    faults = text.count("\ufffd") - raw.count("\ufffd".encode())
    return "utf-8" if 5 * faults <= len(text) - len(text.encode("ascii", "ignore")) else None


def _legacy_encoding(raw: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # In source code the few lines that tell are lost among the ASCII.
    sample = b"".join([line for line in raw.splitlines(keepends=True) if not line.isascii()][:200])
    latin = locale.getencoding() if locale.getencoding() in ("cp1250", "cp1254") else "cp1252"
    if not _UNLIKE_LATIN.search(sample.decode(latin, "replace")):
        return latin
    best = from_bytes(sample, cp_isolation=_LEGACY, threshold=0.5).best()
    return best.encoding if best else None
