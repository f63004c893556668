"""The simulated documents of ``inkml demo``."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from inkml.data.simulated import CUBE_SCALE, SCAN_SCALE, Phrase, Written, write_page
from inkml.data.synthetic.forms import font
from inkml.data.synthetic.optics import WAVELENGTHS, Ink, ink_set

LABEL_WIDTH = 330
PAPER = (0.93, 0.9, 0.8)


def simulated_form(lines: list[list[Phrase]], labels: list[str], seed: int = 0) -> tuple[np.ndarray, list[Written]]:
    """A scan of a printed form, filled in."""
    sheet, words = write_page(lines, SCAN_SCALE, np.random.default_rng(seed), origin=(LABEL_WIDTH, 150))
    height, width = sheet.cover.shape
    printed = Image.new("L", (width, height), 255)
    draw = ImageDraw.Draw(printed)
    draw.text((40, 35), "SIMULATED PAYMENT ORDER", 20, font("DejaVuSerif-Bold", 46))
    for number, text in enumerate(labels):
        baseline = 150 + round((14 * number + 8.2) * SCAN_SCALE.unit)
        draw.text((40, baseline), text, 10, font("DejaVuSans", 34), "ls")
        draw.line((LABEL_WIDTH - 20, baseline, width - 30, baseline), 60, 2)
    return sheet.scan(np.asarray(printed)[..., None] / 255 * PAPER), words


def _order(own: Ink, added: Ink | None) -> np.ndarray:
    def line(addition: str, text: str) -> list[Phrase]:
        return [Phrase(addition, added, 4)] * (added is not None) + [Phrase(text, own, 1)]  # type: ignore[arg-type]

    lines = [[Phrase("the corner book shop", own, 1)], line("nine thousand", "four hundred only"), line("9", "400")]
    return simulated_form(lines, ["Pay to", "The sum of", "In figures"])[0]


def write_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    inks = ink_set(0)
    Image.fromarray(_order(inks[1], inks[3])).save(folder / "simulated-scan-with-addition.png")
    Image.fromarray(_order(inks[1], None)).save(folder / "simulated-scan-one-ink.png")

    text = [Phrase("the tenant pays", inks[6]), Phrase("no", inks[7], 3), Phrase("rent in june", inks[6])]
    cube = write_page([text], CUBE_SCALE, np.random.default_rng(0))[0].cube()
    stem = folder / "simulated-cube-with-addition"
    cube.astype("<f4").tofile(stem.with_suffix(".img"))
    header = dict(zip(("lines", "samples", "bands"), cube.shape, strict=True))
    wavelengths = "{" + ", ".join(map(str, WAVELENGTHS)) + "}"
    fields = {**header, "data type": 4, "interleave": "bip", "byte order": 0, "wavelength": wavelengths}
    stem.with_suffix(".hdr").write_text("ENVI\n" + "".join(f"{key} = {value}\n" for key, value in fields.items()))
