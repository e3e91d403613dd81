"""Interleaved pairs of measurements, as a table and as a chart."""

from dataclasses import dataclass
from statistics import median
from xml.sax.saxutils import escape

HEADER = "| Measure | Berth | Peer | Ratio (range) | Target | Note |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Pairs:
    """Rates, so that more is better."""

    name: str
    ours: list[float]
    theirs: list[float]
    target: float
    note: str = ""

    @classmethod
    def of(cls, name: str, runs: list[list[float]], target: float) -> "Pairs":
        return cls(name, [run[0] for run in runs], [run[1] for run in runs], target)

    @property
    def ratios(self) -> list[float]:
        return [own / other for own, other in zip(self.ours, self.theirs, strict=True)]

    def __str__(self) -> str:
        ratio = f"**{median(self.ratios):.2f}** ({min(self.ratios):.2f}-{max(self.ratios):.2f})"
        rates = [
            f"{median(side):.{1 if median(side) < 100 else 0}f}"
            for side in (self.ours, self.theirs)
        ]
        return f"| {' | '.join([self.name, *rates, ratio, f'{self.target:.3g}', self.note])} |"


def chart(rows: list[Pairs]) -> str:
    """An SVG with a bar for each median ratio, and a mark at its target."""
    left, pitch = 330, 18
    unit = 380 / max(max(median(row.ratios), row.target) for row in rows)
    height = pitch * (len(rows) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}"',
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="14">Berth over its peer. The black mark is the target.</text>',
    ]
    for index, row in enumerate(rows):
        top, ratio = pitch * (index + 1) + 6, median(row.ratios)
        end = left + max(ratio, row.target) * unit
        colour = "#2a7ab0" if ratio >= row.target else "#d9822b"
        parts += [
            f'<text x="{left - 8}" y="{top + 11}" text-anchor="end">{escape(row.name)}</text>',
            f'<rect x="{left}" y="{top}" width="{ratio * unit:.0f}" height="14" fill="{colour}"/>',
            f'<rect x="{left + row.target * unit - 1:.0f}" y="{top}" width="2" height="14"/>',
            f'<text x="{end + 6:.0f}" y="{top + 11}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
