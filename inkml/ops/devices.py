"""Choosing a device, and working with one that runs ahead of or behind the host."""

import logging
import warnings
from functools import cache

import torch

from inkml.settings import SettingsError

SYNCHRONOUS = {"cpu"}


def is_synchronous(device: torch.device) -> bool:
    """Whether looking at a value is free. Elsewhere the host must wait for all queued work first."""
    return device.type in SYNCHRONOUS


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is over ten times as slow as float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


def upload(values: torch.Tensor, device: torch.device | str) -> torch.Tensor:
    """Copy to ``device``; to a CUDA GPU through pinned memory, while the host goes on."""
    if values.is_cpu and torch.device(device).type == "cuda":
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Any device that torch has and can run on. ``auto`` is a CUDA GPU if one works, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if _cuda_works() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SettingsError(
            f"unknown device {name!r}; expected auto or a torch device, such as cpu or cuda:1"
        ) from None
    present = device_count(device.type)
    if (device.index or 0) >= present:
        raise SettingsError(f"device {device} is not available: torch {torch.__version__} sees {present} of that kind")
    if failure := _failure_on(device):
        raise SettingsError(f"torch {torch.__version__} cannot run on device {device}: {failure}")
    return device


def device_count(kind: str) -> int:
    try:
        return torch.get_device_module(kind).device_count()
    except RuntimeError:  # a kind that torch can name but has no back end for
        return 0


@cache
def _cuda_works() -> bool:
    if not device_count("cuda"):
        return False
    if failure := _failure_on(torch.device("cuda")):
        logging.getLogger(__name__).warning("using the CPU: torch cannot run on this GPU (%s)", failure)
    return not failure


@cache
def _failure_on(device: torch.device) -> str | None:
    """A GPU can be visible and yet too old for this torch, or for its driver. Only running a kernel tells."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch says the same in twenty lines
            torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None
