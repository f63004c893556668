"""FAISS, for one large point set. It only proposes candidates; `neighbours` ranks them."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

MAX_WIDTH = 2048  # the most that FAISS returns on a GPU


class Shortlist(NamedTuple):
    indices: Tensor  # [M, width]
    bound: Tensor  # [M]: no point left off the list has a smaller squared distance


_per_thread = threading.local()


def _gpu_resources() -> Any:
    """Each set reserves about 1.5 GB, so it is made once; but no two threads may use the same."""
    import faiss

    if not hasattr(_per_thread, "resources"):
        _per_thread.resources = faiss.StandardGpuResources()
    return _per_thread.resources


def faiss_index(points: Tensor) -> Callable[[Tensor, int], Shortlist]:
    """Brute-force search for some rows and a width, in float32; on the GPU if the points and the build allow it."""
    try:
        import faiss
    except ImportError as error:
        raise ValueError("the faiss back end needs inkml's `cpu` or `gpu` extra") from error

    scale = points.abs().max().clamp(min=1e-100)  # keeps squares inside float32's range
    stored = (points / scale).float().cpu().numpy()
    resources = _gpu_resources() if points.is_cuda and faiss.get_num_gpus() else None
    rounding = 2 * (points.shape[1] + 4) * torch.finfo(torch.float32).eps

    def search(rows: Tensor, width: int) -> Shortlist:
        queries = stored[rows.cpu().numpy()]
        if resources is not None:
            squared, indices = faiss.knn_gpu(resources, queries, stored, width, device=points.device.index)
        else:
            squared, indices = faiss.knn(queries, stored, width)
        last = torch.from_numpy(squared[:, -1]).to(points) * scale**2
        error = rounding * (2 * points[rows].square().sum(1) + last)
        return Shortlist(torch.from_numpy(indices).to(points.device), last - error)

    return search
