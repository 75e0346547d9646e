"""Bar charts as plain SVG."""

from collections.abc import Mapping, Sequence
from html import escape
from math import ceil, floor, log10
from statistics import median

_COLUMNS, _PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _ROW, _MARGIN = 2, 380, 100, 200, 24, 16
_INK, _ACCENT, _GREY = "#1f2328", "#2f6feb", "#afb8c1"


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.{max(0, 2 - floor(log10(abs(value))))}f}" if value else "0"


def bar_chart(panels: Mapping[str, Mapping[str, Sequence[float]]], highlight: str) -> str:
    """Draw {title: {label: samples}}: a bar from zero to each median, and a line across each range."""
    panel_height = (max(map(len, panels.values())) + 1) * _ROW + _MARGIN
    width = min(_COLUMNS, len(panels)) * _PANEL_WIDTH + 2 * _MARGIN
    height = ceil(len(panels) / _COLUMNS) * panel_height + _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{_INK}">',
        f"<title>{escape('; '.join(panels))}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',  # Keeps it readable on a dark page.
    ]
    for index, (title, bars) in enumerate(panels.items()):
        row, column = divmod(index, _COLUMNS)
        lines.append(f'<g transform="translate({_MARGIN + column * _PANEL_WIDTH} {_MARGIN + row * panel_height})">')
        lines += [f'<text y="13" font-weight="600">{escape(title)}</text>', *_bars(bars, highlight), "</g>"]
    return "\n".join([*lines, "</svg>", ""])


def _bars(bars: Mapping[str, Sequence[float]], highlight: str) -> list[str]:
    scale = _BAR_WIDTH / (max(map(max, bars.values())) or 1)
    lines = []
    for row, (label, samples) in enumerate(bars.items(), 1):
        top, colour = row * _ROW, _ACCENT if label == highlight else _GREY
        low, high = (_LABEL_WIDTH + scale * end(samples) for end in (min, max))
        lines += [
            f'<text y="{top + 13}">{escape(label)}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{scale * median(samples):.1f}" height="17" fill="{colour}"/>',
            f'<path d="M{low:.1f} {top + 8.5}H{high:.1f}" stroke="{_INK}"/>',
            f'<text x="{high + 6:.1f}" y="{top + 13}">{figure(median(samples))}</text>',
        ]
    return lines
