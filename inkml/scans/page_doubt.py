"""What a page itself says about how far the pair model can be trusted on it. All in log10 LR.

The model was calibrated on one flat-bed scanner. Under a lamp, or on a noisier scanner, one ink looks like several.
"""

import numpy as np

from inkml.writing.blobs import weighted_median

EVEN_LIGHT, UNEVEN_LIGHT = 0.05, 0.15  # twice the median deviation of the paper's log brightness
MOST_FOR_LIGHT = 3.0
PER_PAPER_STEP = 4.0
USUAL_NEIGHBOURS = -0.8
FEWEST_NEIGHBOURS = 20


def light_doubt(paper_levels: np.ndarray, ink: np.ndarray) -> float:
    """Light varies across most of the writing. A date on a band of whiter paper is not that."""
    levels, weights = np.log(paper_levels), ink.clip(1, max(1, np.median(ink)))
    spread = 2 * weighted_median(np.abs(levels - weighted_median(levels, weights)), weights)
    return float(np.interp(spread, (EVEN_LIGHT, UNEVEN_LIGHT), (0, MOST_FOR_LIGHT)))


def discounted(
    log10_lr: np.ndarray, paper_levels: np.ndarray, light: float, lines: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """``[words, words]`` evidence, less what the paper, the light and the page's own noise explain."""
    step = np.abs(np.subtract.outer(*[np.log(paper_levels)] * 2))
    log10_lr = log10_lr - PER_PAPER_STEP * (step - EVEN_LIGHT).clip(0)
    # On a long page most words share the ink of the word before them, altered or not.
    order = np.lexsort((centres, lines))
    neighbours = log10_lr[order[1:], order[:-1]][np.diff(lines[order]) == 0]
    noise = np.median(neighbours) - USUAL_NEIGHBOURS if len(neighbours) >= FEWEST_NEIGHBOURS else 0
    return log10_lr - max(noise, light)
