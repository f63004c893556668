"""Generated printed forms: everything on a page that is not handwriting."""

import string
from functools import cache
from importlib.metadata import distribution
from itertools import cycle

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from inkml.data.synthetic.scripts import ideograph
from inkml.records import Box

# Matplotlib ships these.
FONTS = """DejaVuSans DejaVuSans-Bold DejaVuSans-Oblique DejaVuSansMono DejaVuSansMono-Bold DejaVuSerif DejaVuSerif-Bold
DejaVuSerif-Italic STIXGeneral STIXGeneralBol STIXGeneralItalic cmr10 cmss10 cmtt10 cmtt10 cmb10
DejaVuSerif-BoldItalic cmti10 DejaVuSansMono-Oblique""".split()  # noqa: SIM905
TYPEWRITERS = ("cmtt10", "cmtt10", "DejaVuSansMono", "DejaVuSerif", "cmr10")
PICTOGRAMS = "".join(map(chr, (*range(0x2600, 0x266F), *range(0x2729, 0x274B), *range(0x2794, 0x27AF))))
LARGEST_STAMP = 200  # radius
LETTERS = "eeeeetttaaaooiinnsshrrdlcumwfgypbvkjxqz"
# Currency signs, and Greek, Cyrillic, Armenian, Hebrew, Georgian, Arabic and Lao letters. The first two fonts
# have them all.
SIGNS = "$&%#@?*\u00a3\u00a5\u20ac\u20b9\u20b1\u20a6\u20a9\u20aa\u20ba\u20bd"
SCRIPTS = [
    "".join(map(chr, range(first, first + count)))
    for first, count in ((0x3B1, 24), (0x410, 64), (0x561, 38), (0x5D0, 27), (0x10D0, 33), (0xFE8D, 104), (0xE99, 7))
]


@cache
def font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(
        str(distribution("matplotlib").locate_file(f"matplotlib/mpl-data/fonts/ttf/{name}.ttf")), size
    )


class Form:
    """Drawn at about 300 dpi. ``light`` is ``[H, W, 3]``: the share of the light that comes back."""

    def __init__(self, height: int, width: int, rng: np.random.Generator) -> None:
        self.height, self.width, self.rng = height, width, rng
        self.light = np.ones((height, width, 3), np.float32)

    def _between(self, low: float, high: float) -> int:
        return round(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def _place(self) -> tuple[int, int]:
        return int(self.rng.integers(-100, self.width - 50)), int(self.rng.integers(-20, self.height - 20))

    def _words(self, count: int) -> str:
        words = ["".join(self.rng.choice(list(LETTERS), self.rng.integers(1, 10))) for _ in range(count)]
        style = self.rng.random()
        if style < 0.2:
            words = [f"{self.rng.integers(10 ** len(word))}{self.rng.choice(list('  ,.-/:'))}" for word in words]
        if self.rng.random() < 0.15:  # spaced out, as in an account number
            words = [" ".join(word) for word in words]
        return " ".join(words).upper() if style > 0.7 else " ".join(words).title() if style > 0.5 else " ".join(words)

    def _print(self, layer: Image.Image, strength: float, colourful: float, worn: bool = False) -> None:
        ink = np.asarray(layer, np.float32) / 255
        if worn:  # a typewriter's ribbon, a rubber stamp or a photocopy
            grain = cv2.GaussianBlur(self.rng.standard_normal(ink.shape, np.float32), (0, 0), self.rng.uniform(0.8, 3))
            ink = (cv2.GaussianBlur(ink, (0, 0), self.rng.uniform(0.6, 1.8)) * (1.2 + 0.35 * grain / grain.std())).clip(
                0, 1
            )
        colour = self.rng.permutation([1, self.rng.uniform(0.3, 1), self.rng.uniform(0.1, 0.5)])
        colour = colour if self.rng.random() < colourful else np.ones(3)
        self.light *= 1 - ink[..., None] * (strength * colour).astype(np.float32)

    def _layer(self) -> tuple[Image.Image, ImageDraw.ImageDraw]:
        layer = Image.new("L", (self.width, self.height))
        return layer, ImageDraw.Draw(layer)

    def text(self) -> None:
        layer, draw = self._layer()
        for _ in range(2):
            size, (x, y) = self._between(16, 110), self._place()
            foreign = self.rng.random() < 0.2
            face = font(str(self.rng.choice(FONTS[:2] if foreign else FONTS)), size)
            script = dict(zip(map(ord, string.ascii_letters), cycle(SCRIPTS[self.rng.integers(len(SCRIPTS))])))
            for line in range(self._between(1, 300 / size + 1)):
                words = self._words(self._between(1, 9))
                draw.text((x, y + line * size * 1.4), words.translate(script) if foreign else words, 255, face)
        layer = _restyled(layer, self.rng).crop((0, 0, self.width, self.height))
        self._print(layer, self.rng.uniform(0.4, 1), 0.35, self.rng.random() < 0.4)

    def typescript(self) -> None:
        """Each key strikes with its own force, a little out of line."""
        layer, draw = self._layer()
        size, (x, y), wobble = self._between(26, 64), self._place(), self.rng.uniform(0, 0.035)
        face, leading = font(str(self.rng.choice(TYPEWRITERS)), size), size * self.rng.uniform(1.1, 2)
        for line in range(self._between(1, 6)):
            for at, letter in enumerate(self._words(self._between(1, 6))):
                place = np.array([x + 0.6 * size * at, y + line * leading]) + self.rng.normal(0, wobble * size, 2)
                draw.text(place.tolist(), letter, int(self.rng.integers(150, 256)), face, "ms")
        layer = _restyled(layer, self.rng).crop((0, 0, self.width, self.height))
        self._print(layer, self.rng.uniform(0.55, 1), 0.25, worn=True)

    def ideographs(self) -> None:
        """Type with the strokes of `ideograph`, so that it takes a hand's unevenness to pass for handwriting."""
        layer, draw = self._layer()
        unit, (x, y), weight = self.rng.uniform(3.5, 9), self._place(), self.rng.uniform(0.35, 0.8)
        for row, column in np.ndindex(self._between(1, 4), self._between(2, 14)):
            for stroke in ideograph(self.rng):
                points = (stroke * (1, -1) + (9.5 * column, 13 * row + 10)) * unit + (x, y)
                draw.line(points.ravel().tolist(), 255, max(2, round(weight * unit)), "curve")
        self._print(layer, self.rng.uniform(0.6, 1), 0.2)

    def boxes(self) -> None:
        """Frames, tick boxes and combs."""
        layer, draw = self._layer()
        (x, y), height, thickness = self._place(), self._between(28, 260), self._between(2, 7)
        count = self._between(1, 9) if height < 110 else 1
        width = round(height * self.rng.uniform(0.7, 1.3)) if count > 1 else self._between(height, 700)
        corner, gap = self.rng.choice((0, self.rng.uniform(0.05, 0.4))) * min(height, width), self.rng.choice((0, 12))
        is_comb = self.rng.random() < 0.2
        for left in range(x, x + count * (width + gap), width + gap):
            draw.rounded_rectangle((left, y, left + width + thickness, y + height), corner, None, 255, thickness)
        if is_comb:
            draw.rectangle((0, y, self.width, y + height // 2), 0)
        self._print(layer, self.rng.uniform(0.35, 1), 0.4, self.rng.random() < 0.3)

    def wear(self) -> None:
        """Creases, the shadows of the sheet's edges, and specks."""
        layer, draw = self._layer()
        for _ in range(self._between(1, 3)):
            heading = self.rng.uniform(0, 7) + np.cumsum(self.rng.normal(0, 0.03, 40))
            points = self._place() + 25 * np.cumsum(np.stack([np.cos(heading), np.sin(heading)], 1), 0)
            draw.line(points.ravel().tolist(), int(self.rng.integers(90, 256)), self._between(2, 30))
        for _ in range(self._between(1, 150)):
            draw.circle(self._place(), self.rng.exponential(1.5), int(self.rng.integers(90, 256)))
        self._print(layer, self.rng.uniform(0.3, 0.9), 0.2, worn=True)

    def logo(self) -> None:
        """Large letters or pictograms: bare, outlined, in a ring or white on a solid shape, often with a swoosh."""
        layer, draw = self._layer()
        (x, y), size, style = self._place(), self._between(50, 240), self.rng.random()
        face, text = font(str(self.rng.choice(FONTS)), size), self._words(1)[: self._between(1, 6)]
        if self.rng.random() < 0.5:
            face, text = font(FONTS[0], size), str(self.rng.choice(list(PICTOGRAMS)))
        box = np.array(draw.textbbox((x, y), text, face, "mm")) + np.array([-1, -1, 1, 1]) * size / 4
        if style < 0.35:
            draw.ellipse(box.tolist(), 255 * (style < 0.2), 255, self._between(6, 16))
        outline = self._between(2, 5) if style > 0.85 else 0
        draw.text((x, y), text, 255 * (0.2 <= style <= 0.85), face, "mm", stroke_width=outline, stroke_fill=255)
        if self.rng.random() < 0.35:
            draw.ellipse((box + size / 3).tolist(), 255)
            draw.ellipse((box + size / 3 + self.rng.uniform(4, 16)).tolist(), 0)
        self._print(layer, self.rng.uniform(0.5, 1), 0.75)

    def serial_number(self) -> None:
        """Tall, spaced digits from a numbering machine, which do not quite line up."""
        layer, draw = self._layer()
        size, (x, y), wobble = self._between(40, 90), self._place(), self.rng.uniform(0, 2)
        face, pitch = font(str(self.rng.choice(FONTS)), size), size * self.rng.uniform(0.65, 1.5)
        for at, digit in enumerate(self.rng.integers(10, size=self._between(4, 14))):
            draw.text((x + at * pitch, y + self.rng.normal(0, wobble)), str(digit), 255, face)
        layer = _restyled(layer, self.rng).crop((0, 0, self.width, self.height))
        self._print(layer, self.rng.uniform(0.6, 1), 0.4, self.rng.random() < 0.7)

    def rules(self) -> None:
        layer, draw = self._layer()
        (x, y), pitch, thickness, style = self._place(), self._between(45, 130), self._between(1, 5), self.rng.random()
        rows = (
            range(y % pitch, self.height, pitch)
            if style < 0.4
            else range(y, y + pitch * self._between(1, 3) + 1, pitch)
        )
        left, right = (0, self.width) if style < 0.4 else (x, x + self._between(150, 900))
        dash = self._between(6, 30) if self.rng.random() < 0.25 else self.width
        for row in rows:
            for start in range(left, right, dash):
                draw.line((start, row, min(right, start + dash * (0.5 if dash < 40 else 1)), row), 255, thickness)
        if style < 0.15 or style > 0.6:  # squared paper, or boxes
            for column in range(left, right + 1, pitch if style < 0.85 else right - left):
                draw.line((column, rows[0], column, rows[-1]), 255, thickness)
        self._print(
            layer, self.rng.uniform(0.15, 0.6) if style < 0.4 else self.rng.uniform(0.5, 1), 0.8 if style < 0.4 else 0.1
        )

    def pattern(self) -> None:
        """Guilloche waves or a field of repeated text."""
        layer, draw = self._layer()
        pitch, x = self._between(10, 50), np.arange(0, self.width, 4)
        if self.rng.random() < 0.5:
            height, length, turn = self._between(8, 90), self._between(10, 90), self.rng.uniform(0, 1)
            for number, row in enumerate(range(-height, self.height + height, pitch)):
                draw.line(np.stack([x, row + height * np.sin(x / length + turn * number)], 1).ravel().tolist(), 255, 2)
        else:
            face, text = font(FONTS[1], pitch), f"{self._words(2)} " * 30
            for row in range(0, self.height, pitch + 3):
                draw.text((-row % 97 - 97, row), text[:200], 255, face)
        self._print(
            layer.point(lambda v: 255 - v) if self.rng.random() < 0.3 else layer, self.rng.uniform(0.1, 0.4), 0.9
        )

    def stamp(self, x: int, y: int) -> None:
        """A ring, an oval or a frame around a few words. A fresh one is as crisp and smooth as a pen's line."""
        layer, draw = self._layer()
        radius = self._between(60, LARGEST_STAMP)
        flatness = 1 if self.rng.random() < 0.4 else self.rng.uniform(0.35, 1)
        inner = radius * self.rng.uniform(0.6, 0.95)
        shape, corner = self.rng.random(), self.rng.uniform(0, 0.3) * radius * flatness
        for size in (radius, inner)[: self.rng.integers(1, 3)]:
            box, width = (x - size, y - size * flatness, x + size, y + size * flatness), self._between(2, 8)
            if shape < 0.7:
                draw.ellipse(box, outline=255, width=width)
            else:
                draw.rounded_rectangle(box, corner, outline=255, width=width)
        lines = int(self.rng.integers(1, 4))
        face = font(str(self.rng.choice(FONTS)), round(radius * self.rng.uniform(0.3, 0.5) / lines**0.5))
        text = "\n".join(self._words(1).upper() for _ in range(lines))
        draw.multiline_text((x, y), text, 255, face, "mm", align="center")
        layer = layer.rotate(self.rng.uniform(-40, 40), Image.Resampling.BILINEAR, center=(x, y))
        self._print(layer, self.rng.uniform(0.4, 0.95), 0.7, worn=self.rng.random() < 0.55)

    def emblem(self) -> None:
        """A logo, a punched hole or a bar code."""
        layer, draw = self._layer()
        (x, y), size = self._place(), self._between(25, 200)
        if (style := self.rng.random()) < 0.3:
            for left in np.cumsum(self.rng.integers(5, 16, 30)) + x:
                draw.line((left, y, left, y + size), 255, self._between(2, 8))
        elif style < 0.6:
            draw.ellipse((x, y, x + size, y + size), int(self.rng.integers(256)), 255, self._between(2, 14))
        else:
            corners = (self.rng.uniform(0, size, (self._between(3, 6), 2)) + np.array([x, y])).ravel().tolist()
            if style > 0.85:
                draw.polygon(corners, 255)
            else:
                draw.line([*corners, *corners[:2]], 255, self._between(7, 22), "curve")
        self._print(layer, self.rng.uniform(0.5, 1), 0.5)


def _restyled(layer: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A condensed, wide, light or heavy cut of the same typeface."""
    if rng.random() < 0.5:
        layer = layer.resize((round(layer.width * np.exp(rng.uniform(-0.55, 0.25))), layer.height))
    if rng.random() < 0.4:
        soft = cv2.GaussianBlur(np.asarray(layer, np.float32), (0, 0), 1.2)
        layer = Image.fromarray((128 + 3 * (soft - rng.uniform(50, 160))).clip(0, 255).astype(np.uint8))
    return layer


def printed_scrap(rng: np.random.Generator) -> np.ndarray:
    """``[h, w]`` cover of a lone letter, sign or short label, about the size of handwriting."""
    alphabets = [SIGNS, SCRIPTS[rng.integers(len(SCRIPTS))], string.ascii_uppercase, LETTERS, string.digits]
    kind = rng.integers(len(alphabets))
    text = "".join(rng.choice(list(alphabets[kind]), rng.choice([1, 1, 1, 2, 3, 5])))
    face = font(str(rng.choice(FONTS[:2] if kind < 2 else FONTS)), int(rng.integers(26, 80)))
    layer = Image.new("L", (round(face.getlength(text)) + 16, round(1.3 * face.size) + 8))
    ImageDraw.Draw(layer).text((8, 4), text, 255, face)
    return np.asarray(_restyled(layer, rng), np.float32) / 255


def lone_stamp(rng: np.random.Generator) -> np.ndarray:
    """``[h, w]`` absorption of a rubber stamp's mark."""
    middle = round(1.2 * LARGEST_STAMP)
    form = Form(2 * middle, 2 * middle, rng)
    form.stamp(middle, middle)
    return 1 - form.light.min(2)


def with_stamp(rgb: np.ndarray, across: Box, rng: np.random.Generator) -> np.ndarray:
    """A copy of an 8-bit scan, with a simulated stamp somewhere on the box."""
    form = Form(rgb.shape[0], rgb.shape[1], rng)
    form.stamp(int(rng.integers(across.x0, across.x1)), int(rng.integers(across.y0, across.y1)))
    return (rgb * cv2.GaussianBlur(form.light, (0, 0), 0.7)).round().astype(np.uint8)


def random_form(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """``[H, W, 3]`` light. It has no stamp, since the finder is also taught where those are."""
    form = Form(height, width, rng)
    means = {form.pattern: 0.25, form.rules: 1.0, form.text: 1.6, form.serial_number: 0.6, form.emblem: 1.0}
    means |= {form.typescript: 0.5, form.ideographs: 0.25, form.boxes: 1.0, form.wear: 0.4, form.logo: 1.1}
    for draw, mean in means.items():
        for _ in range(min(rng.poisson(mean), round(2 * mean + 0.5))):
            draw()
    return form.light
