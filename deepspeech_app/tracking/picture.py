"""curves.png. Drawn with Pillow: a plotting library takes longer to import than a stop may last."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from deepspeech_app.tracking.curves import Curve, curves

_PANELS = {
    "Loss": ("train/loss", "validation/loss"),
    "Validation (%)": ("validation/wer", "validation/cer", "validation/accuracy"),
    "Learning rate": ("train/lr",),
}
_COLOURS = ("#2a6fb0", "#d9711a", "#3d8f4f", "#8a4fb0")
_INK, _GRID = "#333333", "#e2e2e2"
_WIDTH, _HEIGHT = 800, 640  # of a panel, before it is halved to smooth the lines
_LEFT, _TOP, _RIGHT, _BOTTOM = 120, 100, 40, 90


def draw_curves(history: Sequence[str]) -> bytes:
    found = curves(history)
    return draw_panels(
        {
            title: {name: found[name] for name in names if name in found}
            for title, names in _PANELS.items()
        }
    )


def draw_panels(panels: dict[str, dict[str, Curve]]) -> bytes:
    """A PNG of titled panels, each of named curves over the steps."""
    image = Image.new("RGB", (_WIDTH * len(panels), _HEIGHT), "white")
    for number, (title, lines) in enumerate(panels.items()):
        _draw_panel(ImageDraw.Draw(image), number * _WIDTH + _LEFT, title, lines)
    file = io.BytesIO()
    image.reduce(2).save(file, "PNG", compress_level=3)
    return file.getvalue()


def _draw_panel(draw: ImageDraw.ImageDraw, left: int, title: str, lines: dict[str, Curve]) -> None:
    font = ImageFont.load_default(22)
    right, bottom = left + _WIDTH - _LEFT - _RIGHT, _HEIGHT - _BOTTOM
    draw.text((left, 16), title, _INK, ImageFont.load_default(28))
    draw.text(((left + right) / 2, _HEIGHT - 16), "step", _INK, font, "ms")
    points = [point for curve in lines.values() for point in curve]
    values = sorted(y for _, y in points) or [1.0]
    # The first steps' loss is far above the rest, and would flatten it.
    x_ticks = _ticks(max((x for x, _ in points), default=1))
    y_ticks = _ticks(min(values[-1], 2 * values[len(values) * 9 // 10]))

    def place(x: float, y: float) -> tuple[float, float]:
        height = min(y / y_ticks[-1], 1)
        return left + (right - left) * x / x_ticks[-1], bottom - (bottom - _TOP) * height

    for y in y_ticks:
        draw.line([place(0, y), place(x_ticks[-1], y)], _GRID, 2)
        draw.text((left - 12, place(0, y)[1]), f"{y:g}", _INK, font, "rm")
    for x in x_ticks:
        draw.text((place(x, 0)[0], bottom + 14), f"{x:g}", _INK, font, "mt")
    legend = float(left)
    for (name, curve), colour in zip(lines.items(), _COLOURS, strict=False):
        path = [place(*point) for point in curve]
        draw.line(path, colour, 4)
        draw.circle(path[-1], 6, colour)
        draw.text((legend, 58), name, colour, font)
        legend += draw.textlength(name, font) + 30


def _ticks(highest: float) -> list[float]:
    """Round numbers from zero to at least `highest`."""
    highest = highest if highest > 0 else 1.0
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    gap = next(unit * size for size in (1, 2, 5, 10) if highest / (unit * size) <= 6)
    return [gap * number for number in range(math.ceil(highest / gap) + 1)]
