"""An upload's bytes as text, in the encoding that the request states."""

import codecs
import io
import re
from typing import IO

from offpath.toolkit.text import one_line

from .rows import BadUpload, unreadable

_CHARACTER_SETS = re.compile(r"utf-(8|16|32)|ascii|cp\d|iso8859|mac-|koi8|shift_jis|euc_|gb|big5|tis-")
_SAMPLE_BYTES = 64 * 1024
_MOST_BYTES_PER_CHAR = 4
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_BYTE_ORDER_MARK = "\ufeff"
_SIGNATURES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "it is a workbook or an archive; save it as CSV",
    (b"\x1f\x8b",): "it is compressed; send it unpacked",
}
_STATE_IT = "save it as UTF-8, or state its encoding, such as encoding=windows-1252"


def known_encoding(name: str) -> str:
    """Raises ValueError."""
    try:
        encoding = codecs.lookup(name).name
    except (LookupError, ValueError):
        encoding = ""
    if not _CHARACTER_SETS.match(encoding):
        raise ValueError(f"{one_line(name, 40)!r} is not a known encoding")
    return encoding.removesuffix("-sig")


class Text:
    """Raises BadUpload as soon as the bytes prove not to be in `encoding`."""

    def __init__(self, file: IO[bytes], encoding: str) -> None:
        self._file = file
        self._encoding = encoding
        file.seek(0)
        sample = file.read(_SAMPLE_BYTES)
        self.has_mark = sample.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        self._check_start(sample)
        self._may_be_utf8 = sample.isascii() and not encoding.startswith("utf")
        # Bytes that do not decode are kept, to be reported with their line.
        self._text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
        self.rewind()

    def rewind(self) -> None:
        self._text.seek(0)
        if self.read(1, 1) != _BYTE_ORDER_MARK:
            self._text.seek(0)

    def read(self, size: int, line: int, one_line: bool = False) -> str:
        """Up to `size` characters, which begin on `line`."""
        try:
            text = self._text.readline(size) if one_line else self._text.read(size)
        except UnicodeError:
            raise self._wrong_encoding(None, _STATE_IT) from None
        if self._may_be_utf8 and not text.isascii():
            self._may_be_utf8 = False
            self._refuse_utf8(self._bytes_around(text))
        if (not text.isascii() or "\0" in text) and (found := _UNDECODED.search(text)):
            advice = "it holds NUL bytes, as UTF-16 does (encoding=utf-16-le)" if found[0] == "\0" else _STATE_IT
            raise self._wrong_encoding(line + text.count("\n", 0, found.start()), advice)
        return text

    def _check_start(self, sample: bytes) -> None:
        for signatures, cause in _SIGNATURES.items():
            if sample.startswith(signatures):
                raise unreadable(None, cause)
        if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            if not self._encoding.startswith(("utf-16", "utf-32")):
                raise self._wrong_encoding(None, "it begins as UTF-16 does (encoding=utf-16)")
        elif self._encoding != "utf-8":
            self._refuse_utf8(sample)

    def _refuse_utf8(self, sample: bytes) -> None:
        """Most code pages accept any bytes, so UTF-8 would come out garbled without a word."""
        if _is_utf8_beyond_ascii(sample):
            raise self._wrong_encoding(None, "it reads as UTF-8 (encoding=utf-8)")

    def _bytes_around(self, just_read: str) -> bytes:
        position = self._file.tell()
        start = self._file.seek(max(0, position - _MOST_BYTES_PER_CHAR * len(just_read) - _SAMPLE_BYTES))
        sample = self._file.read(position - start + _SAMPLE_BYTES)
        self._file.seek(position)
        return sample

    def _wrong_encoding(self, line: int | None, advice: str) -> BadUpload:
        return unreadable(line, f"the file is not in the encoding {self._encoding.upper()}; {advice}", "wrong_encoding")


def _is_utf8_beyond_ascii(sample: bytes) -> bool:
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(sample).isascii()
    except UnicodeDecodeError:
        return False
