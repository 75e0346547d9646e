"""What a column's rows show about how it is written."""

from offpath.toolkit.text import one_line


class Ambiguous(ValueError):
    """The text has more than one reading, so no other type may be tried. The message is shown after the text."""


class Evidence(dict[str, str]):
    """The first example of each format found in a column, such as each decimal mark."""

    def add(self, way: str, line: int, text: str) -> None:
        if way not in self:
            self[way] = f'line {line} has "{one_line(text, 40)}"'

    @property
    def only(self) -> str | None:
        return next(iter(self)) if len(self) == 1 else None

    def conflict(self, subject: str, fix: str) -> Ambiguous:
        return Ambiguous(f"is in a column that mixes {subject}: {' and '.join(list(self.values())[:2])}; {fix}")
