"""A small U-Net that tells handwriting from print, rules, stamps, patterns and show-through.

A stamp's outline is much like a pen's line, and tints what it crosses. So the network also marks what lies near one.
"""

from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from inkml.features.filters import blur
from inkml.io.documents import PathLike, blaming
from inkml.models.weights import read_weights, shipped_path, write_weights
from inkml.records import InputError
from inkml.settings import SettingsError

ARCHITECTURE = "writing_finder"
WIDTHS = (16, 32, 48, 64)
STRIDE = 2 ** len(WIDTHS)
STRIP_PIXELS, STRIP_MARGIN = 1 << 20, 8 * STRIDE


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def doubled(maps: Tensor) -> Tensor:
    """``[*, H, W]`` to ``[*, 2 H, 2 W]``."""
    return torch.stack([maps, maps], -1).flatten(-2).repeat_interleave(2, -2)


class WritingFinder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_layer(inputs, outputs, 4, 2), _layer(outputs, outputs))
            for inputs, outputs in pairwise((3, *WIDTHS))
        )
        self.context = nn.Sequential(_layer(WIDTHS[-1], WIDTHS[-1]), _layer(WIDTHS[-1], WIDTHS[-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(deep, shallow, 1) for shallow, deep in pairwise(WIDTHS))
        self.up = nn.ModuleList(_layer(width, width) for width in WIDTHS[:-1])
        self.head = nn.Conv2d(WIDTHS[0], 5, 1)

    def forward(self, absorption: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of handwriting ``[B, H, W]``, and of being near a stamp ``[B, H / 2, W / 2]``.

        The sides of the ``[B, 3, H, W]`` input are multiples of `STRIDE`.
        """
        levels = [absorption.contiguous(memory_format=torch.channels_last)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        x = x + self.context(x)
        for narrow, up in zip(reversed(self.narrow), reversed(self.up), strict=True):
            x = up(functional.interpolate(narrow(x), scale_factor=2).add_(levels.pop()))
        # The head and a pixel shuffle, written so that channels stay last.
        logits = functional.linear(x.permute(0, 2, 3, 1), self.head.weight.flatten(1), self.head.bias)
        writing = torch.stack([logits[..., :2].flatten(2), logits[..., 2:4].flatten(2)], 2).flatten(1, 2)
        return writing, logits[..., 4]

    @torch.no_grad()
    def probabilities(self, absorption: Tensor) -> tuple[Tensor, Tensor]:
        """Of handwriting and of a stamp, both ``[H, W]``, for a ``[3, H, W]`` page, in strips of bounded memory."""
        height, width = absorption.shape[1:]
        # Training tiles were resampled and never brighter than their paper; crisp print would be new to the network.
        size = (1, 3, height + -height % STRIDE, width + -width % STRIDE)
        padded = torch.empty(size, device=absorption.device, memory_format=torch.channels_last).zero_()
        for source, target in zip(absorption, padded[0], strict=True):
            target[:height, :width] = blur(source.clamp(min=0), 0.5).add_(0.02)
        rows, writing, stamps = STRIDE * max(16, STRIP_PIXELS // (STRIDE * width)), [], []
        for top in range(0, height, rows):
            above = min(top, STRIP_MARGIN)
            fine, coarse = self(padded[:, :, top - above : top + rows + STRIP_MARGIN])
            writing.append(fine[0, above : above + rows])
            stamps.append(coarse[0, above // 2 : (above + rows) // 2])
        return torch.cat(writing)[:height, :width].sigmoid_(), doubled(torch.cat(stamps).sigmoid_())[:height, :width]

    def fused(self) -> "WritingFinder":
        """Fold each batch norm into its convolution, for inference only."""
        for layer in list(self.eval().modules()):
            if (
                isinstance(layer, nn.Sequential)
                and isinstance(layer[0], nn.Conv2d)
                and isinstance(layer[1], nn.BatchNorm2d)
            ):
                layer[0], layer[1] = fuse_conv_bn_eval(layer[0], layer[1]), nn.Identity()
        return self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def save_finder(finder: WritingFinder, path: Path, provenance: dict[str, object]) -> None:
    write_weights(path, finder, {"architecture": ARCHITECTURE, "provenance": provenance})


def finder_path(name: PathLike) -> Path:
    path = shipped_path("finder") if name == "default" else Path(name)
    if not path.is_file():
        raise SettingsError(f"finder {str(name)!r} is neither a file nor default")
    return path


def load_finder(name: PathLike, device: torch.device) -> WritingFinder:
    path = finder_path(name).resolve()
    return _load(path, path.stat().st_mtime_ns, device)


@lru_cache(maxsize=4)
def _load(path: Path, modified: int, device: torch.device) -> WritingFinder:
    with blaming(path), torch.random.fork_rng([]):
        tensors, header = read_weights(path)
        if header["architecture"] != ARCHITECTURE:
            raise InputError(f"holds a {header['architecture']}, not a handwriting finder")
        finder = WritingFinder()
        finder.load_state_dict(tensors)
    return finder.fused().to(device)
