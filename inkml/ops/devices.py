"""Choosing a device, and working with one that runs ahead of or behind the host."""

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
