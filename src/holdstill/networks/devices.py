"""Where the numerical work runs."""

import torch

from holdstill.errors import HoldstillError


def choose_device(name: str = "auto") -> torch.device:
    """The device called "cpu", "cuda", "cuda:N" or "mps"; "auto" prefers CUDA to the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    present = {"cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))}
    if torch.cuda.is_available():
        present.add("cuda")
    if torch.backends.mps.is_available():
        present.add("mps")
    if name not in present:
        raise HoldstillError(f"there is no device {name!r} here, only {', '.join(sorted(present))}")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16, which is then at least twice as fast."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(device: torch.device) -> torch.autocast:
    """For running networks, which were trained in it. Physics stays in single precision."""
    return torch.autocast(device.type, torch.bfloat16, has_bfloat16(device))
