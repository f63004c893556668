"""Weights files: safetensors with a JSON header, so loading one never runs code."""

import hashlib
import json
import logging
from dataclasses import asdict
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from inkml.io.documents import PathLike, blaming
from inkml.models import histogram_match, ink_encoder, paper_mlp  # noqa: F401  (they register themselves)
from inkml.models.decision import Decision
from inkml.models.pair_model import ARCHITECTURES, Calibration, PairModel
from inkml.records import InputError
from inkml.settings import SettingsError

FORMAT = 3  # format 1 is the same without a decision, and the decision of format 2 was fitted on other evidence
SHIPPED = ("default", "paper_mlp")


def shipped_path(name: str) -> Path:
    return Path(str(files("inkml.checkpoints") / f"{name}.safetensors"))


def write_weights(path: Path, module: torch.nn.Module, header: dict[str, object]) -> None:
    tensors = {name: value.detach().cpu().contiguous() for name, value in module.state_dict().items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_bytes(safetensors.torch.save(tensors, {"inkml": json.dumps({"format": FORMAT, **header})}))
    partial.replace(path)


def read_weights(path: Path) -> tuple[dict[str, torch.Tensor], dict]:
    with safetensors.safe_open(path, "pt") as file:
        if "inkml" not in (file.metadata() or {}):
            raise InputError("not an inkml weights file")
        header = json.loads(file.metadata()["inkml"])
    if header["format"] > FORMAT:
        raise InputError(f"weights format {header['format']} needs a newer inkml")
    return safetensors.torch.load_file(path), header


def save_model(model: PairModel, path: Path) -> None:
    header = {"architecture": model.architecture, "sizes": model.sizes, "calibration": asdict(model.calibration)}
    write_weights(
        path, model, {**header, "decision": model.decision and asdict(model.decision), "provenance": model.provenance}
    )


def model_path(name: PathLike) -> Path:
    path = shipped_path(str(name)) if name in SHIPPED else Path(name)
    if not path.is_file():
        raise SettingsError(f"model {str(name)!r} is neither a file nor one of {', '.join(SHIPPED)}")
    return path


def load_model(name: PathLike) -> PairModel:
    """A shipped model by name, or a file that ``inkml train`` wrote."""
    path = model_path(name)
    with blaming(path):
        tensors, header = read_weights(path)
        if header["architecture"] not in ARCHITECTURES:
            raise InputError(f"{header['architecture']!r} is not a known pair model; import its class first")
        model = ARCHITECTURES[header["architecture"]](**header["sizes"])
        model.load_state_dict(tensors)
        model.calibration, model.provenance = Calibration(**header["calibration"]), header["provenance"]
        model.decision = Decision(**header["decision"]) if header["format"] > 2 and header["decision"] else None
    return model.eval()


@cache
def shipped_decision() -> Decision:
    return Decision(**read_weights(shipped_path("default"))[1]["decision"])


def cached_model(name: PathLike, device: torch.device) -> tuple[PairModel, str]:
    """`load_model` and its `fingerprint`, shared between calls for as long as the file is unchanged."""
    path = model_path(name).resolve()
    return _cached_model(path, path.stat().st_mtime_ns, device)


@lru_cache(maxsize=8)
def _cached_model(path: Path, modified: int, device: torch.device) -> tuple[PairModel, str]:
    model = load_model(path)
    weights = fingerprint(model)
    if model.decision is None and path.parent != shipped_path("default").resolve().parent:
        logging.getLogger("inkml").warning("%s holds no decision of its own, so the shipped one judges pages", path)
    return model.to(device), weights


def fingerprint(model: PairModel) -> str:
    """A hash of all that decides the model's answers."""
    tensors = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    fitted = [asdict(model.calibration), model.decision and asdict(model.decision)]
    return hashlib.sha256(safetensors.torch.save(tensors) + json.dumps(fitted).encode()).hexdigest()
