"""A network's graph as SVG: variables on a ring, and an arrow from each parent."""

import cmath
import math
from html import escape

from sojourn.models.ctbn.network import Network, Variable

_RADIUS, _MARGIN, _LONGEST_NAME = 46, 56, 18
_TIP = (
    '<marker id="network-tip" viewBox="0 0 10 10" refX="8" refY="5" markerWidth="6" '
    'markerHeight="6" orient="auto"><path d="M0,0 10,5 0,10z" fill="#7d93ad"/></marker>'
)


def draw_network(network: Network, standalone: bool = False) -> str:
    """An element for a page, or with `standalone` the text of a file. Names are escaped."""
    variables, count = network.variables, len(network.variables)
    ring = 1.9 * _RADIUS / math.sin(math.pi / max(count, 2))
    ring_places = [-cmath.rect(ring, 2 * math.pi * index / count) for index in range(count)]
    corner = complex(min(it.real for it in ring_places), min(it.imag for it in ring_places))
    places = [it - corner + complex(_MARGIN, _MARGIN) for it in ring_places]
    width = round(max(it.real for it in places) + _MARGIN)
    height = round(max(it.imag for it in places) + _MARGIN)
    arrows = [
        _arrow(
            places[parent],
            places[child],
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
    return "\n".join([opening, _TIP, *arrows, *map(_node, places, variables), "</svg>\n"])


def _arrow(start: complex, end: complex, title: str, bent: bool) -> str:
    """Two variables that drive each other get arrows that bend apart."""
    bend = (start + end) / 2 - 28j * bent * (end - start) / abs(end - start)
    start, end = (it + (_RADIUS + 3) * (bend - it) / abs(bend - it) for it in (start, end))
    path = "M{} Q{} {}".format(*(f"{it.real:.0f},{it.imag:.0f}" for it in (start, bend, end)))
    return (
        f'<path d="{path}" fill="none" stroke="#7d93ad" stroke-width="2" '
        f'marker-end="url(#network-tip)"><title>{_text(title)}</title></path>'
    )


def _node(place: complex, variable: Variable) -> str:
    name, title = variable.name, f"{variable.name}: {', '.join(variable.states)}"
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME - 1] + "\N{HORIZONTAL ELLIPSIS}"
    size = min(14, 150 // max(len(name), 1))
    return (
        f'<g transform="translate({place.real:.0f},{place.imag:.0f})"><title>{_text(title)}</title>'
        f'<circle r="{_RADIUS}" fill="#eef3f9" stroke="#7d93ad"/>'
        f'<text dy="0.35em" font-size="{size}" fill="#1c2733">{_text(name)}</text></g>'
    )


def _text(text: str) -> str:
    # XML has no way to write most control characters.
    return escape("".join(it if it.isprintable() else " " for it in text))
