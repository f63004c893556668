"""Made-up words in the manner of the world's scripts, as strokes. They mean nothing: only their shapes matter.

Points are in the units of `handwriting.GLYPHS`: the baseline is y=3, and tall letters reach y=9.
"""

import numpy as np

from inkml.data.synthetic.handwriting import GLYPHS, Glyph, parse_glyph

CAPITALS = """03 29|29 43|15 35;09 03|09 38 16 45 33 03;48 29 07 04 23 44;09 03|09 38 46 34 03;09 03|09 39|06 26|03 33
09 03|09 39|06 26;48 29 07 04 23 45|25 45|45 43;09 03|49 43|06 46;19 13;39 34 23 04;09 03|39 06|06 43;09 03|03 33
03 09|09 25|25 59|59 53;03 09|09 43|43 49;29 07 04 23 44 48 29;09 03|09 38 36 06;09 03|09 38 36 06|16 43
38 19 08 25 34 13 04;09 49|29 23;09 05 23 45 49;09 23|23 49;09 13|13 37|37 43|43 69;09 43|49 03;09 26|49 26|26 23
09 49|49 03|03 43""".replace("\n", ";").split(";")


def _from_table(table: list[str], rng: np.random.Generator) -> Glyph:
    return parse_glyph(table[rng.integers(len(table))])


def digit(rng: np.random.Generator) -> Glyph:
    return _from_table(list(GLYPHS.values())[-10:], rng)


def small_letter(rng: np.random.Generator) -> Glyph:
    return _from_table(list(GLYPHS.values())[:26], rng)


def capital(rng: np.random.Generator) -> Glyph:
    return _from_table(CAPITALS, rng)


def ideograph(rng: np.random.Generator) -> Glyph:
    """Bars, stems, corners and sweeps in the parts of a square, as in Chinese, Japanese or Korean."""
    cut = rng.uniform(2.5, 5)
    layouts = ([(0, 0, 8, 8)], [(0, 0, cut, 8), (cut + 0.7, 0, 8, 8)], [(0, 0, 8, cut), (0, cut + 0.7, 8, 8)])
    strokes = []
    for x0, y0, x1, y1 in layouts[rng.integers(3)]:
        shapes: list[list[tuple[float, float]]] = []
        shapes += [[(rng.uniform(0, 0.3), y), (rng.uniform(0.7, 1), y)] for y in rng.choice(5, 3, False) / 4]
        shapes += [[(x, rng.uniform(0.7, 1)), (x, rng.uniform(0, 0.3))] for x in rng.choice(3, 2, False) / 2]
        shapes += [[(0.5, 0.8), (0.35, 0.3), (0, 0)], [(0.5, 0.6), (0.7, 0.2), (1, 0)], [(0.1, 1), (0.3, 0.8)]]
        for at in rng.choice(len(shapes), rng.integers(3, 7), False):
            strokes.append(np.array(shapes[at]) * (x1 - x0, y1 - y0) + (x0, y0 + 1.5))
    return strokes


def _curl(rng: np.random.Generator, top: float) -> np.ndarray:
    """Arcs and loops, as wide as a letter."""
    angles = rng.uniform(0, 7) + np.cumsum(rng.uniform(0.9, 1.6, rng.integers(4, 9))) * rng.choice((-1, 1))
    points = np.stack([np.cos(angles), np.sin(angles)], 1) + np.cumsum(rng.normal(0, 0.4, (len(angles), 2)), 0)
    return (points - points.min(0)) / np.ptp(points, axis=0) * (rng.uniform(2.5, 4.5), top - 3) + (0, 3)


def rounded(rng: np.random.Generator) -> Glyph:
    """As in Thai, Telugu, Georgian or hiragana."""
    return [_curl(rng, 7.5), *([_curl(rng, 7) * 0.4 + (1, 6.8)] if rng.random() < 0.3 else [])]


def hanging(rng: np.random.Generator) -> Glyph:
    """From a headline, as in Devanagari or Bengali."""
    mark = [np.array([(4.5, 7.5), (3, 9.5), (1, 8.5)])] if rng.random() < 0.3 else []
    return [_curl(rng, 7), np.array([(4.5, 7.5), (4.5, 3)]), np.array([(-1, 7.5), (5, 7.5)]), *mark]


def joined(rng: np.random.Generator) -> Glyph:
    """Teeth, stems, loops and bowls along a baseline, with dots, as in Arabic."""
    shapes = ("03 13 24|24 33 53", "03 23 33|33 39", "03 33 45 25 23 63", "04 02 21 42 44|44 53 63", "03 43 25 15")
    x, y = rng.uniform(1, 3), rng.choice((1, 7))
    dots = [np.array([(x + at, y), (x + at + 0.3, y + 0.2)]) for at in range(rng.integers(3))]
    return [*(each - (1, 0) for each in _from_table(list(shapes), rng)), *dots]


ALPHABETS = (digit, digit, digit, small_letter, capital, capital, ideograph, ideograph, rounded, hanging, joined)
