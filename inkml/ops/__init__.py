"""Batched tensor mathematics on padded point sets: ``x`` is ``[*, N, D]``, with an optional ``[*, N]`` mask.

Both may be NumPy arrays. Results are tensors.
"""

from inkml.ops.clustering import Clusters, kmeans
from inkml.ops.criteria import p2p_distance, schwarz
from inkml.ops.neighbours import Neighbours, ReverseNeighbours, knn, reverse_knn
from inkml.ops.outliers import COF, INFLO, LOF, cof, inflo, lof
from inkml.ops.windows import window_scores

__all__ = [
    "COF",
    "INFLO",
    "LOF",
    "Clusters",
    "Neighbours",
    "ReverseNeighbours",
    "cof",
    "inflo",
    "kmeans",
    "knn",
    "lof",
    "p2p_distance",
    "reverse_knn",
    "schwarz",
    "window_scores",
]
