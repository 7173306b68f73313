"""Pieces of HTML. Arguments are plain text, escaped here, unless their name says `html`."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from jaxrobust.reports.tables import Table

# The policy stops a browser from running or fetching anything, whatever the page holds.
_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 68rem; margin: 0 auto;
  padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h2 { border-top: 2px solid #1c2430; padding-top: .6rem; margin: 2.2rem 0 .2rem }
h3, summary { font-size: 1rem; font-weight: 600; margin: 1.4rem 0 .4rem }
summary { cursor: pointer }
p { margin: .5rem 0 }
.note, figcaption { color: #515c6b; font-size: .9rem }
.warning { background: #fff4dc; border-left: 4px solid #c77700; padding: .5rem .8rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { text-align: left; padding: .25rem 1.1rem .25rem 0; border-bottom: 1px solid #dde2e8; vertical-align: top }
.long td, .long th { white-space: nowrap }
.settings td + td { overflow-wrap: anywhere }
figure { margin: 0 }
img { display: block; width: 100% }
.charts { display: grid; gap: 0 2rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr)) }
.tiles { display: grid; gap: .4rem; grid-template-columns: repeat(auto-fill, minmax(5.4rem, 1fr)); margin-bottom: 1rem }
.tiles img { image-rendering: pixelated }
.tiles figcaption { font-size: .8rem; line-height: 1.3; white-space: pre-line; padding-top: .3rem }
.chosen img { outline: 3px solid #1f77b4 }
.chosen figcaption { color: #155a8a; font-weight: 600 }
</style>"""


def document(title: str, parts_html: Iterable[str]) -> str:
    head = f'<!doctype html>\n<html lang="en">\n<head>\n{_HEAD}\n{text("title", title)}\n</head>'
    return "\n".join([head, "<body>", *parts_html, "</body>\n</html>\n"])


def text(tag: str, content: str, style: str = "") -> str:
    return element(tag, [escape(content)], style)


def element(tag: str, parts_html: Iterable[str], style: str = "") -> str:
    attribute = f' class="{style}"' if style else ""
    return f"<{tag}{attribute}>{''.join(parts_html)}</{tag}>"


def figure(png: bytes, description: str, caption: str, style: str = "") -> str:
    image = f'<img alt="{escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'
    return element("figure", [image, text("figcaption", caption)], style)


def table(content: Table, style: str = "", last_column_html: Sequence[str] = ()) -> str:
    """A table that scrolls sideways on a narrow screen."""
    header = [text("th", cell) for cell in content.header] + [text("th", "0 to 100%")] * bool(last_column_html)
    rows = [[text("td", cell) for cell in row] for row in content.rows]
    for row, extra in zip(rows, last_column_html, strict=False):
        row.append(element("td", [extra]))
    lines = (element("tr", cells) + "\n" for cells in (header, *rows))
    return element("div", [element("table", lines, style)], "scroll")


def interval(value: float, low: float, high: float) -> str:
    """A dot and its interval, on a scale from 0 to 1."""
    return (
        '<svg width="128" height="12" viewBox="-4 0 128 12" aria-hidden="true">'
        '<path d="M0 6H120" stroke="#dde2e8" stroke-width="2"/>'
        f'<path d="M{120 * low:.1f} 6H{120 * high:.1f}" stroke="#9cc4e4" stroke-width="6"/>'
        f'<circle cx="{120 * value:.1f}" cy="6" r="3.5" fill="#155a8a"/></svg>'
    )
