"""The chart of Duto's lead over its peers."""

from collections.abc import Sequence
from html import escape
from math import log2

from bench.races.figures import Figure

_LEFT, _TOP, _ROW, _DOUBLING = 430, 44, 24, 70
_TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)
_AHEAD, _BEHIND, _INK = "#0f766e", "#c2410c", "#1f2937"


def svg(figures: Sequence[tuple[str, Figure]]) -> str:
    """Draws a bar for each labelled figure, on a logarithmic scale that starts from a tie."""
    width, bottom = _x(_TICKS[-1]) + 110, _TOP + _ROW * len(figures)
    parts = [
        _text(12, 22, "How many times better Duto is than the peer. Orange means that the peer is better.", "start")
    ]
    for tick in _TICKS:
        parts.append(f'<path d="M{_x(tick)} {_TOP - 6}V{bottom}" stroke="{_INK if tick == 1 else "#e5e7eb"}"/>')
        parts.append(_text(_x(tick), bottom + 18, f"{tick:g}", "middle"))
    for row, (label, figure) in enumerate(figures):
        top, colour = _TOP + _ROW * row, _AHEAD if figure.ratio >= 1 else _BEHIND
        start, end = sorted((_x(1), _x(figure.ratio)))
        parts += [
            _text(_LEFT - 14, top + 13, label, "end"),
            f'<path d="M{start} {top + 8}H{end}" stroke-width="16" stroke="{colour}"/>',
            _text(end + 8, top + 13, f"{figure.ratio:.2f}", "start"),
        ]
    size = f'width="{width}" height="{bottom + 30}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{_INK}">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])


def _x(ratio: float) -> int:
    return round(_LEFT + _DOUBLING * log2(min(max(ratio, _TICKS[0]), 2 * _TICKS[-1]) / _TICKS[0]))


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
