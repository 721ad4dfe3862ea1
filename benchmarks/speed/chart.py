"""Draws the comparison as SVG: one group of bars for each kind of work, scaled to its slowest engine."""

COLOURS = {"Planrail": "#c2410c", "LangGraph": "#64748b", "DBOS": "#a8b3c2"}
LEFT, WIDE, BAR = 90, 440, 18


def chart(groups: dict[str, dict[str, float]]) -> str:
    parts, y = [], 10
    for title, times in groups.items():
        parts.append(f'<text x="10" y="{y + 14}" font-weight="bold">{title}</text>')
        y += 22
        for engine, colour in COLOURS.items():
            length = round(WIDE * times[engine] / max(times.values()))
            parts += [
                f'<text x="{LEFT - 6}" y="{y + 12}" text-anchor="end">{engine}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR - 4}" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{y + 12}">{times[engine] * 1000:,.0f} ms</text>',
            ]
            y += BAR
        y += 10
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" viewBox="0 0 620 {y}" {font}>'
    title = "<title>Time taken by Planrail, LangGraph and DBOS; shorter is better</title>"
    return "\n".join([head, title, f'<rect width="620" height="{y}" fill="#fff"/>', *parts, "</svg>\n"])
