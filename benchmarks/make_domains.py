"""Make unpaired folders for DR-CycleGAN from clean scans, with nobody in both.

    python -m benchmarks.make_domains CLEAN_DIR OUTPUT_DIR

Half the people stay still. The other half fail to hold their breath, several times each. Both get
the same noise, so that only the motion tells the two domains apart.
"""

from pathlib import Path

import nibabel
import numpy as np
import typer

from holdstill.networks.devices import choose_device
from holdstill.physics.simulation import simulate
from holdstill.training.augmentation import log_uniform
from holdstill.training.objectives.drcyclegan import BREATH_SEVERITY
from holdstill.training.scans import read_folder, subjects


def main(source: Path, output: Path, repeats: int = 4, device: str = "auto", seed: int = 0) -> None:
    scans = read_folder(source, print)
    people = subjects(scans, seed)
    rng = np.random.default_rng(seed)
    for number, scan in enumerate(scans):
        person = people.index(scan.subject)
        moves = person % 2 == 1
        folder = output / ("corrupted" if moves else "clean")
        folder.mkdir(parents=True, exist_ok=True)
        for run in range(repeats if moves else 1):
            simulation = simulate(
                scan.voxels.to(choose_device(device)).float(),
                scan.spacing,
                motion="breath",
                severity=BREATH_SEVERITY * rng.uniform(0.5, 1.25) * moves,
                phase_axis=scan.axis_nearest("AP"),
                noise=log_uniform(rng, 0.003, 0.02),
                deform=moves,
                seed=int(rng.integers(1 << 62)),
            )
            voxels = (1000 * simulation.moved).round().short().cpu().numpy()
            image = nibabel.Nifti1Image(voxels, np.diag([*scan.spacing, 1]))
            nibabel.save(image, folder / f"sub-{person:03d}_acq-{number}_run-{run}.nii")


if __name__ == "__main__":
    typer.run(main)
