"""The print that pages on one form share, which tells print from handwriting inside loose boxes.

It only labels the finder's training pages; a scan uses no template.
"""

from collections.abc import Sequence

import cv2
import numpy as np

FEWEST_PAGES, MOST_PAGES = 4, 16
FEWEST_MATCHES = 60
SHARED = 0.3  # the quantile of darkness; dates repeat the same digits in the same cells


def shared_print(pages: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    """For each ``[H, W]`` uint8 darkness, the blank form in its frame; None where the pages do not line up."""
    orb = cv2.ORB.create(3000)
    features = [orb.detectAndCompute(page, None) for page in pages]
    moves = [_move(each, features[0]) for each in features]
    aligned = [(page, move) for page, move in zip(pages, moves, strict=True) if move is not None][:MOST_PAGES]
    if len(aligned) < FEWEST_PAGES:
        return [None] * len(pages)
    stack = np.stack([cv2.warpAffine(page, move, pages[0].shape[::-1]) for page, move in aligned])
    form = np.quantile(stack, SHARED, 0, method="lower")
    return [
        None if move is None else cv2.warpAffine(form, cv2.invertAffineTransform(move), page.shape[::-1])
        for page, move in zip(pages, moves, strict=True)
    ]


def _move(page: tuple, reference: tuple) -> np.ndarray | None:
    """The affine map between two pages' key points."""
    if min(len(page[0]), len(reference[0])) < FEWEST_MATCHES:
        return None
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(page[1], reference[1])
    ends = np.array([(page[0][each.queryIdx].pt, reference[0][each.trainIdx].pt) for each in matches], np.float32)
    if len(ends) < FEWEST_MATCHES:
        return None
    move, agreeing = cv2.estimateAffine2D(ends[:, 0].copy(), ends[:, 1].copy(), ransacReprojThreshold=1.5)
    return move if move is not None and agreeing.sum() >= FEWEST_MATCHES else None
