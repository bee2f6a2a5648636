"""Draws the README's chart."""

from harness.programs import CHECKOUT

_LABEL_WIDTH, _MAX_BAR_WIDTH, _ROW_HEIGHT = 230, 330, 30


def draw_chart(rates):
    """The last rate is the peer's."""
    *_, peer = rates.values()
    shapes = [
        '<text x="12" y="24" font-weight="600">Approval lifecycles a second, one process, every commit synced</text>'
    ]
    for row, (name, rate) in enumerate(rates.items()):
        top, width = 40 + row * _ROW_HEIGHT, rate / max(rates.values()) * _MAX_BAR_WIDTH
        colour, ratio_label = ("#8b949e", "") if rate is peer else ("#3b5bdb", f" ({rate / peer:.1f}x)")
        shapes += [
            f'<text x="{_LABEL_WIDTH - 10}" y="{top + 15}" text-anchor="end">{name}</text>',
            f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{width:.0f}" height="20" rx="3" fill="{colour}"/>',
            f'<text x="{_LABEL_WIDTH + width + 8:.0f}" y="{top + 15}">{rate:,.0f}{ratio_label}</text>',
        ]
    size = f'width="680" height="{46 + len(rates) * _ROW_HEIGHT}"'
    opening_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    lines = [opening_tag, f'<rect {size} rx="6" fill="#fff"/>', *shapes, "</svg>\n"]
    (CHECKOUT / "docs/speed.svg").write_text("\n".join(lines))
