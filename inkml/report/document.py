"""One self-contained HTML report a document, with an overlay and an ink mask for each page."""

import base64
import json
from pathlib import Path

from markupsafe import Markup
from matplotlib.figure import Figure

from inkml.records import NO_EVIDENCE, PageResult
from inkml.report import overlay, wording
from inkml.report.colours import ink_colour
from inkml.report.picture import as_png, charts_of, draw_charts
from inkml.report.templating import TEMPLATES, report_stem, write_html

CROPS_PER_INK = 4
PAGE_SIDE, THUMBNAIL_SIDE = 1800, 360


def _data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _mixed_lines(result: PageResult) -> dict[int, list[int]]:
    """The regions of each line that holds more than one ink."""
    by_line: dict[int, list[int]] = {}
    for at, region in enumerate(result.regions):
        if region.ink is not None:
            by_line.setdefault(region.line, []).append(at)
    return {line: own for line, own in by_line.items() if len({result.regions[at].ink for at in own}) > 1}


def _area(result: PageResult, region: int) -> int:
    x0, y0, x1, y1 = result.regions[region].box
    return (x1 - x0) * (y1 - y0)


def _inks(result: PageResult) -> list[dict[str, object]]:
    mixed = {at for own in _mixed_lines(result).values() for at in own}
    inks = []
    for ink in sorted({region.ink for region in result.regions if region.ink is not None}):
        own = [at for at, region in enumerate(result.regions) if region.ink == ink]
        shown = sorted(sorted(own, key=lambda at: (at not in mixed, -_area(result, at)))[:CROPS_PER_INK])
        pictures = (overlay.fit_within(overlay.crop(result, at), 700) for at in shown)
        crops = [
            (at + 1, _data_url(overlay.encode(each, ".png"), "png")) for at, each in zip(shown, pictures, strict=True)
        ]
        inks.append({"number": ink, "colour": ink_colour(ink), "count": len(own), "crops": crops})
    return inks


def _where(result: PageResult) -> str:
    regions = [at + 1 for own in _mixed_lines(result).values() for at in own if result.regions[at].ink]
    listed = ", ".join(map(str, sorted(regions)[:20])) + " and more" * (len(regions) > 20)
    found = regions and result.verdict == "mixed_line"
    return f"Regions that differ from other writing on their line: {listed}." if found else ""


class Report:
    """Collects a document's pages one at a time, so that their pixels need not be kept."""

    def __init__(self, folder: Path, path: str) -> None:
        self.stem, self.name = folder / report_stem(path), Path(path).name
        self.stem.parent.mkdir(parents=True, exist_ok=True)
        self.sections: list[Markup] = []

    def add(self, result: PageResult) -> None:
        page = charts = None
        if result.picture is not None:
            marked = overlay.overlay(result)
            shown = overlay.fit_within(marked, PAGE_SIDE)
            page = _data_url(overlay.encode(shown, ".jpg"), "jpeg")
            files = {"overlay.png": marked, "thumb.jpg": overlay.fit_within(shown, THUMBNAIL_SIDE)}
            if result.ink_map is not None:
                files["mask.png"] = (result.ink_map + 1).astype("uint8")
            for name, picture in files.items():
                Path(f"{self.stem}.{result.page}.{name}").write_bytes(overlay.encode(picture, Path(name).suffix))
        if count := len(charts_of(result)):
            draw_charts(figure := Figure(figsize=(5.2 * count, 4), layout="constrained"), result)
            charts = _data_url(as_png(figure), "png")
        section = TEMPLATES.get_template("page.html").render(
            result=result,
            headline=wording.HEADLINES[result.verdict],
            meaning=wording.MEANINGS.get(result.verdict),
            mixed=_where(result),
            page=page,
            inks=_inks(result),
            charts=charts,
            score=lambda value: "nothing to compare" if value == NO_EVIDENCE else f"{value:+.2f}",
        )
        self.sections.append(Markup(section))
        self.last = result

    def write(self) -> None:
        write_html(
            Path(f"{self.stem}.html"),
            "report.html",
            name=self.name,
            sections=self.sections,
            limits=wording.LIMITS,
            result=self.last,
            settings=json.dumps(self.last.model["settings"]),
        )
