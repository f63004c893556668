"""A small U-Net that tells handwriting from print, rules, stamps, patterns and show-through.

A stamp's outline is much like a pen's line, and tints what it crosses. So the network also marks what lies near one.
"""

from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from inkml.features.filters import blur
from inkml.io.documents import PathLike, blaming
from inkml.models.weights import read_weights, shipped_path, write_weights
from inkml.ops.devices import upload
from inkml.records import InputError
from inkml.settings import SettingsError

ARCHITECTURE = "writing_finder"
WIDTHS = (16, 32, 48, 64)
STRIDE = 2 ** len(WIDTHS)
STRIP_PIXELS, STRIP_MARGIN, BATCH_PIXELS = 2_500_000, 8 * STRIDE, 6_000_000
BLANK, BLANK_MARGIN = 0.15, 2  # absorption; the cells of `STRIDE` pixels that are kept beside a mark
WORTH_PACKING = 0.8  # the share of a page that is left


class FusedConvolution(nn.Module):
    """A convolution with its batch norm folded in, for inference.

    On CUDA it is a matrix product. cuDNN takes 20 ms or more to plan for each new size of page, and by default
    rounds to TF32, which makes a page's words depend on the device and on the rest of its batch.
    """

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, x: Tensor) -> Tensor:
        return self.as_product(x) if x.is_cuda else self.convolution(x)

    def as_product(self, x: Tensor) -> Tensor:
        """With the channels last."""
        layer = self.convolution
        (size, _), (stride, _), margin = layer.kernel_size, layer.stride, int(layer.padding[0])
        x = x.permute(0, 2, 3, 1)
        x = functional.pad(x, (0, 0, *[margin] * 4)) if margin else x
        if x.shape[3] % 4 == 0 and x.dtype == torch.float32:
            x = x.flatten().view(torch.complex128).view(*x.shape[:3], -1)  # four channels are copied as one
        patches = x.unfold(1, size, stride).unfold(2, size, stride).movedim(3, 5).contiguous().flatten(3)
        weight = layer.weight.permute(0, 2, 3, 1).flatten(1)
        return functional.linear(patches.view(weight.dtype), weight, layer.bias).permute(0, 3, 1, 2)


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def doubled(maps: Tensor) -> Tensor:
    """``[*, H, W]`` to ``[*, 2 H, 2 W]``."""
    wide = torch.stack([maps, maps], -1).flatten(-2)
    return torch.stack([wide, wide], -2).flatten(-3, -2)


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]  # which saves a copy


def _near_marks(marked: np.ndarray) -> np.ndarray:
    cells = np.unique(np.flatnonzero(marked) // STRIDE)[:, None] + np.arange(-BLANK_MARGIN, BLANK_MARGIN + 1)
    return np.flatnonzero(np.isin(np.arange(len(marked)) // STRIDE, cells))


def _used_lines(pages: Tensor) -> list[tuple[np.ndarray, np.ndarray] | None]:
    """The rows and the columns near each page's marks, in whole cells. None where they are nearly all of it."""
    depth, sizes = pages.amax(1), pages.shape[-2:]
    marked = (torch.cat([depth.amax(2), depth.amax(1)], 1) > BLANK).cpu().numpy()
    used: list[tuple[np.ndarray, np.ndarray] | None] = []
    for page in marked:
        rows, columns = map(_near_marks, np.split(page, sizes[:1]))
        used.append((rows, columns) if len(rows) * len(columns) < WORTH_PACKING * sizes.numel() else None)
    return used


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

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def forward(self, absorption: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of handwriting ``[B, H, W]``, and of being near a stamp ``[B, H / 2, W / 2]``.

        The sides of the ``[B, 3, H, W]`` input are multiples of `STRIDE`.
        """
        # Each map is freed as soon as it is used, since fresh memory costs a CPU several passes' time in page faults.
        x, levels = absorption.contiguous(memory_format=torch.channels_last), []
        del absorption
        for down in self.down:
            levels.append(x := down(x))
        x = levels.pop() + self.context(x)
        for narrow, up in zip(reversed(self.narrow), reversed(self.up), strict=True):
            x = narrow(x)
            x = functional.interpolate(x, scale_factor=2).add_(levels.pop())
            x = up(x)
        # The head and a pixel shuffle, in the forms that a CPU does fastest.
        assert self.head.bias is not None
        head = self.head.weight.flatten(1).expand(len(x), -1, -1)
        logits = torch.baddbmm(self.head.bias[:, None], head, x.flatten(2)).unflatten(2, x.shape[2:])
        writing = torch.stack([logits[:, 0:4:2].transpose(1, 2), logits[:, 1:4:2].transpose(1, 2)], -1)
        return writing.flatten(3).flatten(1, 2), logits[:, 4]

    @torch.no_grad()
    def probabilities(self, absorption: Tensor) -> tuple[Tensor, Tensor]:
        """Of handwriting and of a stamp, both ``[*, H, W]``, for a ``[3, H, W]`` page or a ``[B, 3, H, W]`` batch.

        Wide bands of blank paper are skipped, and get 0. A page's result does not depend on the rest of its batch.
        """
        if absorption.ndim not in (3, 4) or absorption.shape[-3] != 3:
            raise ValueError(f"expected absorption of shape [3, H, W] or [B, 3, H, W], got {list(absorption.shape)}")
        pages, (height, width) = absorption.reshape(-1, *absorption.shape[-3:]), absorption.shape[-2:]
        used = _used_lines(pages)
        whole = [at for at, own in enumerate(used) if own is None]
        if len(whole) == len(pages):
            maps = self._in_passes(pages)
        else:
            maps = pages.new_zeros(len(pages), 2, height, width)
            if whole:
                index = upload(torch.tensor(whole), pages.device)
                maps.index_copy_(0, index, self._in_passes(pages.index_select(0, index)))
            for page, own, target in zip(pages, used, maps, strict=True):
                if own is not None and len(own[0]):
                    rows, columns = (upload(torch.from_numpy(each), pages.device) for each in own)
                    packed = self._in_passes(page.index_select(1, rows).index_select(2, columns)[None])[0]
                    target.index_copy_(1, rows, packed.new_zeros(2, len(rows), width).index_copy_(2, columns, packed))
        writing, stamps = maps.unbind(1) if absorption.ndim == 4 else maps[0]
        return writing, stamps

    def _in_passes(self, pages: Tensor) -> Tensor:
        """``[B, 2, H, W]``, with bounded memory: a few pages at a time, or a large one in strips."""
        height, width = pages.shape[-2:]
        together = 1 if pages.is_cpu else max(1, BATCH_PIXELS // (height * width))  # a CPU's caches hold no more
        rows = STRIDE * max(32, STRIP_PIXELS // (STRIDE * width))
        parts = [
            _joined([self._strip(some, top, rows) for top in range(0, height, rows)], 2)
            for some in pages.split(together)
        ]
        return _joined(parts, 0)

    def _strip(self, pages: Tensor, top: int, rows: int) -> Tensor:
        above, count = min(top, STRIP_MARGIN), min(rows, pages.shape[2] - top)
        # Calling the module would hold on to its input.
        fine, coarse = self.forward(self._input(pages[:, :, top - above : top + rows + STRIP_MARGIN]))
        maps = fine.float().sigmoid_(), doubled(coarse.float().sigmoid_())
        return torch.stack([each[:, above : above + count, : pages.shape[3]] for each in maps], 1)

    def _input(self, pages: Tensor) -> Tensor:
        """In whole cells, with the channels last. One plane at a time is faster, and takes less memory."""
        height, width = pages.shape[-2:]
        padded = self.head.weight.new_zeros(len(pages), height + -height % STRIDE, width + -width % STRIDE, 3)
        for channel, plane in enumerate(pages.unbind(1)):
            # Training tiles were resampled and never brighter than their paper; crisp print would be new.
            padded[:, :height, :width, channel] = blur(plane.clamp(min=0), 0.5).add_(0.02).to(padded.dtype)
        return padded.permute(0, 3, 1, 2)

    def fused(self) -> WritingFinder:
        """Fold each batch norm into its convolution, for inference only."""
        for layer in list(self.eval().modules()):
            if (
                isinstance(layer, nn.Sequential)
                and isinstance(layer[0], nn.Conv2d)
                and isinstance(layer[1], nn.BatchNorm2d)
            ):
                layer[0], layer[1] = FusedConvolution(fuse_conv_bn_eval(layer[0], layer[1])), nn.Identity()
        self.narrow = nn.ModuleList(FusedConvolution(cast(nn.Conv2d, layer)) for layer in self.narrow)
        return self.to(memory_format=torch.channels_last)


def save_finder(finder: WritingFinder, path: Path, provenance: dict[str, object]) -> None:
    write_weights(path, finder, {"architecture": ARCHITECTURE, "provenance": provenance})


def finder_path(name: PathLike) -> Path:
    path = shipped_path("finder") if name == "default" else Path(name)
    if not path.is_file():
        raise SettingsError(f"finder {str(name)!r} is neither a file nor default")
    return path


def read_finder(name: PathLike) -> WritingFinder:
    """A module of its own, with its batch norms, that can be trained on."""
    path = finder_path(name)
    with blaming(path), torch.random.fork_rng([]):
        tensors, header = read_weights(path)
        if header["architecture"] != ARCHITECTURE:
            raise InputError(f"holds a {header['architecture']}, not a handwriting finder")
        finder = WritingFinder()
        finder.load_state_dict(tensors)
    return finder.eval()


def load_finder(name: PathLike, device: torch.device) -> WritingFinder:
    """For scanning: fused, and shared between calls for as long as the file is unchanged."""
    path = finder_path(name).resolve()
    return _load(path, path.stat().st_mtime_ns, device)


@lru_cache(maxsize=4)
def _load(path: Path, modified: int, device: torch.device) -> WritingFinder:
    return read_finder(path).fused().to(device)
