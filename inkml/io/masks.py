"""Label masks."""

from pathlib import Path

import numpy as np

from inkml.io import matlab
from inkml.io.documents import open_document
from inkml.io.reading import blaming
from inkml.settings import Settings


def read_mask(path: Path) -> np.ndarray:
    """``[H, W]`` labels from a MATLAB, NumPy or picture file. Each colour of a picture is a label, and black is 0."""
    if path.suffix.lower() == ".mat":
        with blaming(path), path.open("rb") as stream:
            return matlab.read_array(stream, 2)
    pixels = open_document(path).read_only_page(Settings(kind="cube")).pixels.astype(np.int64)
    return pixels @ 65536 ** np.arange(pixels.shape[2])
