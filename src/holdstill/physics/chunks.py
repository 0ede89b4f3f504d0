"""Large arrays in parts. A CPU is several times faster on a part that stays in its cache."""

import math
from collections.abc import Sequence

import torch

CHUNK_SAMPLES = {"cpu": 3 << 16}
DEFAULT_CHUNK_SAMPLES = 1 << 24


def chunks(shape: Sequence[int], device: torch.device) -> list[slice]:
    """Along the first axis."""
    samples = CHUNK_SAMPLES.get(device.type, DEFAULT_CHUNK_SAMPLES)
    step = max(1, samples // math.prod(shape[1:]))
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]
