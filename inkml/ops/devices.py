"""Choosing a device."""

import torch

from inkml.settings import SettingsError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """``auto`` is a CUDA GPU if there is one, else the CPU. A device that is not there is an error."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SettingsError(f"unknown device {name!r}; expected auto, cpu, cuda, cuda:N or mps") from None
    present = device_count(device.type)
    if (device.index or 0) >= present:
        raise SettingsError(f"device {device} is not available: this machine has {present} of that kind")
    return device


def device_count(kind: str) -> int:
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": lambda: int(torch.backends.mps.is_available())}
    return counts.get(kind, lambda: 0)()
