"""One HTML report a document, with a thumbnail, an overlay and an ink mask for each page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from inkml.io.page import Page
from inkml.records import Box, PageResult
from inkml.report import charts, closeups
from inkml.report.colours import ink_colour, rgb
from inkml.report.enhancement import best_band, enhance
from inkml.report.files import Record, contents_of, fingerprint, remove_pictures, report_stem, write_whole
from inkml.report.flags import Budget, flag
from inkml.report.overlay import encode, fit_within, overlay, thumbnail, writing_box, zones_of
from inkml.report.templating import render

LARGEST_SIDE = 12_000  # browsers give up on much larger pictures
LOSSLESS_PIXELS = 600_000  # a page; the rest of it is JPEG
EMBEDDED_PIXELS = 150_000_000  # a report, about 50 MB; later pages' pictures lie beside it


class Section(NamedTuple):
    """One page's part of a report. It holds no pixels, so that it can wait for the other pages, in any process."""

    folder: Path
    record: Record
    fingerprint: str
    flag: Markup | None
    html: Markup


def draw_section(folder: Path, result: PageResult, record: Record, cube: Page | None = None) -> Section:
    """Also writes the page's pictures under ``folder``. ``cube`` is the page itself, if single bands can be shown."""
    stem = folder / f"{report_stem(record)}.{result.page}"
    stem.parent.mkdir(parents=True, exist_ok=True)
    remove_pictures(folder / report_stem(record), [result.page])
    short = long = evidence = None
    if result.score is not None:
        facts = (result.kind or "scan", result.score, result.model["settings"]["threshold"], Budget())
        short, long = flag("short", *facts), flag("long", *facts)
    if result.picture is not None:
        _write_pictures(stem, result)
        evidence = _evidence(stem, result, result.picture, cube)
    html = render("page.html", result=result, evidence=evidence, flag=long, fields=record.get("fields"))
    brief = {name: value for name, value in record.items() if name not in ("regions", "windows")}
    return Section(folder, brief, fingerprint(record), short, Markup(html))


def write_report(sections: Sequence[Section]) -> Path:
    """From all of a document's pages, in order."""
    folder, record = sections[0][:2]
    path = folder / f"{report_stem(record)}.html"
    if earlier := contents_of(path):  # the file may have had more pages
        remove_pictures(path.with_suffix(""), range(len(sections) + 1, len(earlier.pages) + 1))
    write_whole(path, render("report.html", name=Path(record["path"]).name, pages=sections, record=record))
    return path


def _write_pictures(stem: Path, result: PageResult) -> None:
    # Without its lowest bits, which are noise, the PNG is half the size.
    files = {"overlay.png": overlay(result) | 7, "thumb.jpg": thumbnail(result)}
    if result.ink_map is not None:
        files["mask.png"] = (result.ink_map + 1).astype(np.uint8)
    for name, picture in files.items():
        Path(f"{stem}.{name}").write_bytes(encode(picture, Path(name).suffix))


def _evidence(stem: Path, result: PageResult, picture: np.ndarray, cube: Page | None) -> dict[str, Any]:
    height, width = picture.shape[:2]

    def source(name: str, content: np.ndarray | bytes) -> str:
        suffix = Path(name).suffix
        content = content if isinstance(content, bytes) else encode(content, suffix, name.startswith("page"))
        if (result.page - 1) * height * width > EMBEDDED_PIXELS:
            Path(f"{stem}.{name}").write_bytes(content)
            return f"{stem.name}.{name}"
        return f"data:image/{'png' if suffix == '.png' else 'jpeg'};base64,{base64.b64encode(content).decode()}"

    differing = closeups.differing(result)
    shown = differing or list(filter(None, [closeups.closest_call(result)]))
    lossless = height * width <= LOSSLESS_PIXELS
    suffix = ".png" if lossless else ".jpg"
    exact = [] if lossless else _exact_boxes(result, shown)
    enhanced = band = second = painted = None
    if result.ink_map is not None:
        painted = source("inks.png", _painted(result.ink_map))
        if result.bands is None:
            enhanced = enhance(picture, closeups.groups_to_contrast(result, shown))
            second = enhanced and source("enhanced.jpg", enhanced.picture)
        elif cube is not None and (best := best_band(cube, result.ink_map, result.bands)):
            band, second = best[0], source(f"band{suffix}", fit_within(best[1], LARGEST_SIDE))
    has_pairs = result.pair_evidence is not None and len(charts.by_ink(result)) > 1
    return {
        "width": width,
        "height": height,
        "page": source(f"page{suffix}", fit_within(picture, LARGEST_SIDE)),
        "lossless": lossless,
        "reduced": max(height, width) > LARGEST_SIDE,
        "exact": [(box, source(f"crop{at}.png", picture[box.slices])) for at, box in enumerate(exact)],
        "painted": painted,
        "second": second,
        "enhanced": enhanced,
        "band": band,
        "writing": writing_box(result),
        "zones": [(zone.name, zone.on(picture.shape)) for zone in zones_of(result)],
        "inks": [closeups.inks_in(result, at) for at in range(len(result.regions))],
        "differs": bool(differing),
        "where": closeups.in_words(result, differing),
        "closeups": shown,
        "scores": charts.region_scores(result),
        "pairs": has_pairs and (source("pairs.png", charts.pair_picture(result)), charts.pair_labels(result)),
        "spectra": result.spectra is not None and charts.spectra(result, band),
        "windows": result.windows and charts.windows(result),
    }


def _exact_boxes(result: PageResult, shown: list[closeups.Closeup]) -> list[Box]:
    """As many regions as `LOSSLESS_PIXELS` allows, those of the close-ups first."""
    assert result.picture is not None
    order = dict.fromkeys([*(crop.region for each in shown for crop in each.crops), *range(len(result.regions))])
    boxes = [closeups.with_margin(result.regions[at].box, result.picture.shape) for at in order]
    totals = np.cumsum([(box.x1 - box.x0) * (box.y1 - box.y0) for box in boxes])
    return boxes[: int((totals <= LOSSLESS_PIXELS).sum())]


def _painted(ink_map: np.ndarray) -> bytes:
    """A PNG with each ink in its colour, and clear elsewhere."""
    step = -(-max(ink_map.shape) // LARGEST_SIDE)
    image = Image.fromarray((ink_map[::step, ::step] + 1).astype(np.uint8))
    image.putpalette([level for ink in range(-1, int(ink_map.max()) + 1) for level in rgb(ink_colour(ink))])
    image.save(stream := io.BytesIO(), "png", transparency=0, compress_level=3)
    return stream.getvalue()
