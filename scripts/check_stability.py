"""How often a change that adds no second ink changes a page's verdict: python scripts/check_stability.py FOLDER..."""

import sys
from collections import Counter

import numpy as np

import inkml
from inkml.data.synthetic import nuisances
from inkml.data.synthetic.degrade import jpeg

MOVES = {
    "shifted": lambda rgb: rgb[5:, 3:],
    "half turn": lambda rgb: rgb[::-1, ::-1],
    "mirrored": lambda rgb: rgb[:, ::-1],
    "JPEG 75": lambda rgb: jpeg(rgb, 75),
}
MARKS = {
    "shadow": lambda rgb, _, rng: nuisances.shaded(rgb, rng),
    "highlighted": nuisances.highlighted,
    "struck out": nuisances.struck_out,
    "retraced": nuisances.retraced,
}


def changes(folder: str) -> str:
    """A move counts if the verdict changes. A mark, on one word of a page with no mixed line, if it makes one."""
    scanner, rng = inkml.Scanner(pictures=False), np.random.default_rng(0)
    changed: Counter[str] = Counter()
    tried: Counter[str] = Counter()
    for page in inkml.scan_many(folder):
        if page.picture is None or page.score is None:
            continue
        for name, move in MOVES.items():
            tried[name] += 1
            changed[name] += scanner([move(page.picture)])[0].verdict != page.verdict
        words = [region.box for region in page.regions if region.ink is not None]
        for name, mark in MARKS.items() if not page.flagged else ():
            tried[name] += 1
            changed[name] += bool(scanner([mark(page.picture, words[int(rng.integers(len(words)))], rng)])[0].flagged)
    return "; ".join(f"{name} {changed[name]} of {count}" for name, count in tried.items())


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(f"{each}: {changes(each)}", flush=True)
