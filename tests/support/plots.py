"""Reads a plot back from its HTML, as a viewer would: each mark by its place between the labels of the axis."""

import base64
import html
import re
from dataclasses import dataclass

FIGURE = re.compile(r'<figure class="plot">.*?</figure>', re.DOTALL)


@dataclass(frozen=True)
class Target:
    """What the pointer can rest on."""

    x: float
    value: float
    tip: str
    link: str


@dataclass(frozen=True)
class Seen:
    title: str
    subtitle: str
    ticks: list[float]
    targets: list[Target]
    svg: str

    def runs(self):
        return [each for each in self.targets if "Samples" in each.tip]

    def colours(self):
        return list(dict.fromkeys(re.findall(r"<circle [^>]*stroke='(#\w+)'", self.svg)))


def read(figure):
    title, subtitle = re.search(r"<figcaption><b>(.*?)</b> <span[^>]*>(.*?)</span>", figure).groups()
    labels = re.findall("<span>(.*?)</span>", re.search(r'class="y-axis">(.*?)</div>', figure)[1])
    ticks = [float(each.replace(",", "")) for each in labels]
    svg = base64.b64decode(re.search('base64,(.*?)"', figure)[1]).decode()
    top, *_, bottom = sorted(map(float, re.findall(r"M0 ([\d.]+)H100", svg)))  # the grid's lines
    targets = [
        Target(
            float(x),
            ticks[0] + (float(y) - top) / (bottom - top) * (ticks[-1] - ticks[0]),
            html.unescape(tip).replace("\N{WORD JOINER}", ""),
            html.unescape(link),
        )
        for x, y, tip, link in re.findall(
            r'--x:([\d.]+)%;--y:([\d.]+)px" aria-label="([^"]*)"(?: href="(.*?)")?', figure
        )
    ]
    return Seen(html.unescape(title), html.unescape(subtitle), ticks, targets, svg)
