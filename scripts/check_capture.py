"""The share of pages whose capture is refused, as they are and after other captures: the table in docs/captures.md.

    python scripts/check_capture.py PAGES...

Each of PAGES is a folder or glob, and one column. Words are found once, on the page as it is.
"""

import sys
from collections import defaultdict
from collections.abc import Callable

import cv2
import numpy as np

from fit_capture import coded, layered
from inkml.data.synthetic.degrade import DEGRADATIONS, as_bytes, gain, grey, jpeg, rescale
from inkml.data.unlabelled_pages import words_on
from inkml.io.documents import find_documents
from inkml.records import Box, CannotJudge
from inkml.scans.capture import check_capture
from inkml.settings import Settings

MOST_SPOILT = 12  # pages of a column
RNG = np.random.default_rng(0)

Changes = dict[str, Callable[[np.ndarray], np.ndarray]]
SOUND: Changes = {"as it is": np.asarray, "JPEG 75": DEGRADATIONS["jpeg75"], "2/3 the size": DEGRADATIONS["dpi200"]}
SPOILT: Changes = {
    "JPEG 50": DEGRADATIONS["jpeg50"],
    "JPEG 30": DEGRADATIONS["jpeg30"],
    "WebP 15": lambda rgb: coded(rgb, "WEBP", quality=15, method=0),
    "JPEG 2000 at 100:1": lambda rgb: coded(rgb, "JPEG2000", quality_layers=[100]),
    "enlarged from 1/3": lambda rgb: cv2.resize(rescale(rgb, 1 / 3), rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC),
    "a copier's layers": lambda rgb: layered(rgb, RNG),
    "tinted grey, JPEG 90": lambda rgb: jpeg(gain(grey(rgb), (1, 0.98, 0.94)), 90),
    "grey with colour noise": lambda rgb: as_bytes(grey(rgb) + 3 * RNG.standard_normal(rgb.shape, np.float32)),
}


def refusals(pages: str) -> dict[str, list[bool]]:
    documents, refused = list(find_documents([pages], "scan")), defaultdict(list)
    for number, document in enumerate(documents):
        page = document.read(Settings())
        if len(boxes := [box for box, _ in words_on(page)]) < 2:
            continue
        area = Box.around(boxes).grown(32, page.pixels.shape)
        area = area._replace(x0=area.x0 // 16 * 16, y0=area.y0 // 16 * 16)  # a JPEG's blocks keep their places
        rgb, corners = page.picture()[area.slices], np.array(boxes) - np.tile(area[:2], 2)
        for name, change in (SOUND if number % -(-len(documents) // MOST_SPOILT) else SOUND | SPOILT).items():
            changed = change(rgb)
            try:
                check_capture(changed, [Box(*each) for each in corners * len(changed) // len(rgb)])
                refused[name].append(False)
            except CannotJudge as reason:
                refused[name].append(True)
                if name in SOUND:
                    print(f"{document.path}, {name}: {reason}", file=sys.stderr)
    return refused


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    columns = [refusals(pages) for pages in sys.argv[1:]]
    for row in SOUND | SPOILT:
        print(f"| {row} |", *(f"{sum(column[row])} of {len(column[row])} |" for column in columns))
