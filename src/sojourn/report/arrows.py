"""The arrows between the circles of a diagram. A point is the complex number x + iy, in pixels."""

from typing import NamedTuple


class Curve(NamedTuple):
    """A quadratic Bézier curve."""

    start: complex
    control: complex
    end: complex

    @property
    def path(self) -> str:
        """The curve as the `d` attribute of an SVG path."""
        start, control, end = (f"{point.real:.0f},{point.imag:.0f}" for point in self)
        return f"M{start} Q{control} {end}"


def curve_between(source: complex, target: complex, bend: float, clearance: float) -> Curve:
    """A curve from one centre to another, which stops `clearance` short of each.

    Its control point is `bend` to one side of the middle, so that opposite arrows bend apart.
    """
    control = (source + target) / 2 - 1j * bend * (target - source) / abs(target - source)
    start, end = (
        centre + clearance * (control - centre) / abs(control - centre)
        for centre in (source, target)
    )
    return Curve(start, control, end)
