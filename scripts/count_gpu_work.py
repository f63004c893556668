"""Count what sliding windows ask of a GPU, on the tests' stand-in, and the bound that memory sets on an H100.

Bytes are those of each operation's inputs and outputs, read or written once. Nothing is timed.
"""

import sys
from pathlib import Path
from unittest import mock

import torch

from benchmarks import inputs
from inkml import ops

WINDOWS, POINTS, STEP = 1060, 560, 6  # as on the real cube at stride 1
H100_MEMORY, H100_BYTES_A_SECOND = 80 << 30, 3e12


def main() -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
    import standin

    starts = STEP * torch.arange(WINDOWS)
    points = torch.from_numpy(inputs.ink_spectra(inputs.simulated_cube(times=3))[0][: STEP * WINDOWS + POINTS])
    print("| scores | operations | waits | MB a window | bound, windows a second |\n|---|---|---|---|---|")
    with standin.plugged_in(), mock.patch("inkml.ops.pointsets.ASSUMED_MEMORY", H100_MEMORY):
        points = points.to(standin.NAME)
        ops.window_scores(points, [0], [POINTS], ["lof"])  # builds a table that is kept
        for names in (["p2p"], ["lof"], ["inflo"], ["p2p", "inflo"], ["cof"]):
            standin.summary()
            ops.window_scores(points, starts, starts + POINTS, names)
            counts = standin.summary()[0]
            size = counts["bytes"] / WINDOWS
            cells = (counts["op"], counts["wait"], f"{size / 1e6:.1f}", f"{round(H100_BYTES_A_SECOND / size, -3):,.0f}")
            print("|", " + ".join(names), *(f"| {each}" for each in cells), "|", flush=True)


if __name__ == "__main__":
    main()
