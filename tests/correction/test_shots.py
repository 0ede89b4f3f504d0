import numpy as np
import pytest
import torch
from support.heads import head

import holdstill
from holdstill.correction.shots import find_combs
from holdstill.errors import HoldstillError
from holdstill.io.traces import read_trace
from holdstill.metrics.fidelity import percentage_error
from holdstill.physics.frame import Frame
from holdstill.physics.simulation import simulate

SPACING = (1.5, 1.25, 4.0)
SHOTS = 14
MOVEMENTS = [(slice(3, 5), [2.0, -1.5, 0, 0, 0, 2.0]), (slice(9, 10), [-2.5, 1.0, 0, 0, 0, -1.5])]


@pytest.fixture(scope="module")
def still():
    return head((80, 128, 24))[..., 4:20].contiguous()


@pytest.fixture(scope="module")
def moved(still):
    volume = still.clone()
    for pack, (shots, pose) in enumerate(MOVEMENTS):
        trace = np.zeros((SHOTS, 6))
        trace[shots] = pose
        case = simulate(
            still, SPACING, motion=trace, phase_axis="AP", order="multishot", shots=SHOTS
        )
        volume[..., pack::2] = case.moved[..., pack::2]
    return volume


def combs_of(volume):
    frame = Frame.along("AP", SPACING)
    return find_combs(frame.enter(volume), frame.spacing)


def test_each_pack_shows_its_own_shots(moved, still):
    first, second = combs_of(moved)
    assert first.shots == second.shots == SHOTS
    assert sorted(first.dips.topk(2).indices.tolist()) == [3, 4]
    assert second.dips.argmax() == SHOTS - 9
    assert not any(combs_of(still))
    assert find_combs(moved, (0.004, 0.001, 0.001)) == []


def test_the_shots_of_both_packs_are_undone_and_reported(moved, still, tmp_path):
    output, report = tmp_path / "out.nii", tmp_path / "out.html"
    result = holdstill.correct(moved, output, voxel_size=SPACING, report=report)
    assert percentage_error(result.image, still) < 0.6 * percentage_error(moved, still)

    motions = sorted(result.worst.motions, key=lambda motion: motion.slices.start)
    for pack, (motion, (_, pose)) in enumerate(zip(motions, MOVEMENTS, strict=True)):
        assert motion.slices == range(pack, 16, 2)
        found = torch.from_numpy(motion.poses[motion.poses.any(1)])
        np.testing.assert_allclose(found, np.broadcast_to(pose, found.shape), atol=0.3)

    (record,) = result.records()
    assert sorted(record["motion"]["slices"] + record["other_packs"][0]["slices"]) == [*range(16)]
    assert report.read_text("utf-8").count("plot motion") == 2
    with pytest.raises(HoldstillError, match="several packs of slices"):
        read_trace(tmp_path / "out_motion.tsv")
