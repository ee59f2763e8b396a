"""A network's graph as SVG: variables on a ring, and an arrow from each parent.

A point is the complex number x + iy, in pixels.
"""

import cmath
import math
from html import escape

from sojourn.models.ctbn.network import Network, Variable
from sojourn.report.arrows import curve_between

_NODE_RADIUS = 46
_MARGIN = 56
_ARROW_BEND = 28
_ARROW_CLEARANCE = _NODE_RADIUS + 3
_LONGEST_NAME = 18
_LARGEST_FONT = 14
# A name fits its circle if its font size times its length is at most this.
_NAME_ROOM = 150
_ARROWHEAD = (
    '<marker id="network-tip" viewBox="0 0 10 10" refX="8" refY="5" markerWidth="6" '
    'markerHeight="6" orient="auto"><path d="M0,0 10,5 0,10z" fill="#7d93ad"/></marker>'
)


def draw_network(network: Network, standalone: bool = False) -> str:
    """An SVG element for a page or, with `standalone`, the text of a file. Names are escaped."""
    variables = network.variables
    centres = _ring(len(variables))
    width = round(max(centre.real for centre in centres) + _MARGIN)
    height = round(max(centre.imag for centre in centres) + _MARGIN)
    arrows = [
        _arrow(
            centres[parent],
            centres[child],
            f"{variables[parent].name} \N{RIGHTWARDS ARROW} {variable.name}",
            bent=child in variables[parent].parents,
        )
        for child, variable in enumerate(variables)
        for parent in variable.parents
    ]
    namespace = ' xmlns="http://www.w3.org/2000/svg"' if standalone else ""
    opening = (
        f'<svg{namespace} viewBox="0 0 {width} {height}" width="{width}" role="img" '
        'style="max-width:100%;height:auto" font-family="sans-serif" text-anchor="middle" '
        'aria-label="Variables, with an arrow from each to those whose rates depend on it">'
    )
    return "\n".join([opening, _ARROWHEAD, *arrows, *map(_node, centres, variables), "</svg>\n"])


def _ring(count: int) -> list[complex]:
    """Evenly spaced points on a circle, a margin away from the top and from the left."""
    radius = 1.9 * _NODE_RADIUS / math.sin(math.pi / max(count, 2))
    points = [-cmath.rect(radius, 2 * math.pi * index / count) for index in range(count)]
    corner = complex(min(point.real for point in points), min(point.imag for point in points))
    return [point - corner + complex(_MARGIN, _MARGIN) for point in points]


def _arrow(parent: complex, child: complex, title: str, bent: bool) -> str:
    """Two variables that drive each other get `bent` arrows, which keep apart."""
    path = curve_between(parent, child, _ARROW_BEND if bent else 0, _ARROW_CLEARANCE).path
    return (
        f'<path d="{path}" fill="none" stroke="#7d93ad" stroke-width="2" '
        f'marker-end="url(#network-tip)"><title>{_xml_text(title)}</title></path>'
    )


def _node(centre: complex, variable: Variable) -> str:
    name = variable.name
    title = f"{variable.name}: {', '.join(variable.states)}"
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 1] + "\N{HORIZONTAL ELLIPSIS}"
    font_size = min(_LARGEST_FONT, _NAME_ROOM // max(len(name), 1))
    return (
        f'<g transform="translate({centre.real:.0f},{centre.imag:.0f})">'
        f"<title>{_xml_text(title)}</title>"
        f'<circle r="{_NODE_RADIUS}" fill="#eef3f9" stroke="#7d93ad"/>'
        f'<text dy="0.35em" font-size="{font_size}" fill="#1c2733">{_xml_text(name)}</text></g>'
    )


def _xml_text(text: str) -> str:
    # XML has no way to write most control characters.
    return escape("".join(char if char.isprintable() else " " for char in text))
