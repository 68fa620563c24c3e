"""The chart of the `traces` benchmark, which the manual shows."""

from collections.abc import Mapping
from html import escape
from pathlib import Path

FOLDER = Path("build")
_ROW, _LEFT, _BAR = 26, 250, 330


def bars(name: str, title: str, values: Mapping[str, tuple[float, str]]) -> None:
    """One bar for each (length, label). Ours are those whose name starts with the product's."""
    longest = max(length for length, _ in values.values())
    parts = [f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>']
    for row, (policy, (length, label)) in enumerate(values.items()):
        y, width = 40 + row * _ROW, max(2, _BAR * length / longest)
        colour = "#1a73e8" if policy.startswith("capacity-circuit") else "#9aa0a6"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(policy)}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{_LEFT + width + 6:.0f}" y="{y + 14}">{escape(label)}</text>',
        ]
    size = f'width="720" height="{48 + len(values) * _ROW}"'
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#202124">\n'
        + "\n".join([f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
    )
