"""What a docstring tells the model: all of its prose, and a description for each argument."""

import re

from docstring_parser import Docstring, DocstringStyle, parse
from docstring_parser.google import DEFAULT_SECTIONS

_INDENTED_BLOCK = r"(?:\n(?:[ \t].*|$))*"
# The parser drops prose that follows a section, and warnings are often there. So the sections are cut out instead.
_SECTIONS = {
    DocstringStyle.GOOGLE: rf"^(?:{'|'.join(section.title for section in DEFAULT_SECTIONS)}):[ \t]*${_INDENTED_BLOCK}",
    DocstringStyle.REST: rf"^:[^:\n]+:(?!`).*{_INDENTED_BLOCK}",
}


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    parsed = parse(text)
    described = {
        name.strip(): " ".join((parameter.description or "").split())
        for parameter in parsed.params
        for name in parameter.arg_name.split(",")
    }
    return re.sub(r"\n{3,}", "\n\n", _prose(text, parsed)), described


def _prose(text: str, parsed: Docstring) -> str:
    if parsed.style in _SECTIONS:
        return re.sub(_SECTIONS[parsed.style], "", text, flags=re.MULTILINE)
    remarks = [part.description for part in parsed.meta if part.args[0] in ("notes", "warnings")]
    return "\n\n".join(filter(None, [parsed.description, *remarks]))
