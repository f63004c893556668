"""Every setting of a scan, with its one default."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

Backend = Literal["auto", "torch", "numba", "faiss", "tree"]
Reduction = Literal["max", "ends", "first", "last"]
LuoMethod = Literal["schwarz", "p2p", "p2p_lof", "p2p_cof", "p2p_inflo"]
CubeMethod = Literal["adaptive", LuoMethod]

NEIGHBOURS = 20
END_POINTS = 20


class SettingsError(ValueError):
    """A setting, model name or device that cannot be used."""


class Group(BaseModel):
    """Typed settings that refuse unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Knn(Group):
    k: PositiveInt = NEIGHBOURS
    backend: Backend = "auto"


class Sliding(Group):
    width: PositiveInt = 100
    stride: PositiveInt = 1
    reduce: Reduction = "ends"
    ends: PositiveInt = END_POINTS
    restarts: PositiveInt = 1


class Thresholds(Group):
    """For Luo et al.'s methods only. Set on the one real cube, so other inks will need others."""

    schwarz: PositiveFloat = 6.2e-5
    p2p: PositiveFloat = 0.058
    lof: PositiveFloat = 2.1
    cof: PositiveFloat = 1.3
    inflo: PositiveFloat = 2.4


class Cube(Group):
    method: CubeMethod = "adaptive"
    thresholds: Thresholds = Thresholds()
    bands: tuple[NonNegativeInt, ...] | None = Field(default=None, min_length=1)
    wavelengths: tuple[float, float] | None = None
    saturation: PositiveFloat | None = None
    variable: str | None = None
    white: str | None = None  # reference cubes
    dark: str | None = None
    marks: Literal["handwriting", "all"] = "handwriting"
    sauvola_k: PositiveFloat = 0.2


class Settings(Group):
    kind: Literal["auto", "scan", "cube"] = "auto"
    threshold: float = 0.0  # the score above which a page is `mixed_line`
    finder: str = "default"  # or a weights file
    knn: Knn = Knn()
    window: Sliding = Sliding()
    cube: Cube = Cube()


def validated[AnyGroup: Group](group: type[AnyGroup], values: AnyGroup | Mapping[str, Any] | None) -> AnyGroup:
    """Build ``group`` from nested or dotted keys, such as ``{"knn.backend": "torch"}``."""
    if isinstance(values, Group):
        return values
    try:
        return group.model_validate(_nested(values or {}))
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc']))}: "
            + ("no such setting" if each["type"] == "extra_forbidden" else f"{each['msg']}, got {each['input']!r}")
            for each in error.errors()
        )
        raise SettingsError("; ".join(problems)) from None


def _nested(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        head, dot, rest = key.partition(".")
        branch = {rest: value} if dot else value
        both_groups = isinstance(branch, Mapping) and isinstance(tree.get(head), Mapping)
        tree[head] = {**tree[head], **branch} if both_groups else branch
    return {key: _nested(value) if isinstance(value, Mapping) else value for key, value in tree.items()}
