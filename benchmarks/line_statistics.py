"""Compare simulated motion with real pairs, line by line.

    python -m benchmarks.line_statistics PAIRS_DIRECTORY

Motion is simulated on each pair's motion-free scan along AP, and the reference is a second
simulated acquisition with its own noise. For each line of the masked images the statistics are the
power over the reference's, the regression gain on the reference, and the error over the
reference's signal. Cells give the 10th, 50th and 90th percentile over the lines of all pairs.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from holdstill.correction.preprocessing.orientation import choose_slab_frame
from holdstill.metrics.filters import gaussian_blur
from holdstill.physics.scanner import Scanner
from holdstill.physics.simulation import acquire_image_pair
from holdstill.physics.traces import DRAW
from holdstill.training.examples.anatomy import resample_block
from holdstill.training.examples.motion import estimate_apparent_pose
from holdstill.training.examples.pairs import read_pairs

LINE_BANDS = ((4, 16), (16, 48), (48, 96))
GRAPPA = Scanner(acceleration=2, calibration_lines=24)
PROTOCOLS = {
    "realistic, one coil": ("realistic", 4, 15, 1, Scanner()),
    "realistic, GRAPPA": ("realistic", 4, 15, 4, GRAPPA),
    "nod, GRAPPA": ("nod", 8, 10, 4, GRAPPA),
}


def compute_line_statistics(image, reference, mask):
    """Return (3, line_count): power ratio, gain and relative error. The phase axis is last."""
    window = gaussian_blur(mask.float(), [0, 3, 3]) * mask
    moved, still = (torch.fft.rfft(volume * window) for volume in (image, reference))
    power = still.abs().square().sum((0, 1))
    sums = moved.abs().square(), (moved * still.conj()).real, (moved - still).abs().square()
    ratios = torch.stack([values.sum((0, 1)) / power for values in sums])
    return torch.cat([ratios[:2], ratios[2:].sqrt()])


def simulate_statistics(rng, volume, kind, severity, event_count, coil_count, scanner):
    block = resample_block(volume, (36, *volume.shape[1:]), (1, 1, 1), np.array(volume.shape) // 2)
    poses = DRAW[kind](rng, block.shape[2] // 2, severity, event_count).repeat(2, 0)
    poses = torch.tensor(poses - estimate_apparent_pose(poses), dtype=torch.float32)
    settings = {"coil_count": coil_count, "phase": 2.0, "noise": 0.008, "scanner": scanner}
    # RAS poses in the order (LR, SI, AP), which is left-handed.
    poses = poses[:, [0, 2, 1, 3, 5, 4]] * torch.tensor([1, 1, 1, -1, -1, -1])
    moved, _ = acquire_image_pair(block, (1.0, 1.0, 1.0), poses, rng, **settings)
    _, reference = acquire_image_pair(block, (1.0, 1.0, 1.0), poses * 0, rng, **settings)
    return compute_line_statistics(moved[8:-8], reference[8:-8], block[8:-8] > 0)


def print_rows(name, statistics):
    for index, quantity in enumerate(("power", "gain", "error")):
        bands = (torch.cat([one[index, a:b] for one in statistics]) for a, b in LINE_BANDS)
        cells = (" ".join(f"{x:.2f}" for x in np.percentile(band, (10, 50, 90))) for band in bands)
        print(f"| {name} | {quantity} | {' | '.join(cells)} |", flush=True)


def compare_pairs(pairs, protocols):
    real, volumes = [], []
    for pair in pairs:
        frame = choose_slab_frame("AP", pair.images.shape[1:], pair.spacing)
        moved, rescan, is_valid = (frame.enter(image.float()) for image in pair.images)
        real.append(compute_line_statistics(moved, rescan, is_valid > 0))
        (rows,) = is_valid.any(2).any(0).nonzero(as_tuple=True)
        volumes.append(frame.enter(pair.still.voxels.float())[:, rows[0] : rows[-1]])
    print("| Motion | Statistic |", " | ".join(f"Lines {a} to {b}" for a, b in LINE_BANDS), "|")
    print_rows("real", real)
    for name, protocol in protocols.items():
        rng = np.random.default_rng(0)
        print_rows(name, [simulate_statistics(rng, volume, *protocol) for volume in volumes])


if __name__ == "__main__":
    compare_pairs(read_pairs(Path(sys.argv[1]), "AP", torch.device("cpu"), print), PROTOCOLS)
