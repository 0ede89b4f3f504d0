"""Results as plain JSON values: one record a volume."""

from dataclasses import asdict
from typing import Any

from holdstill.io.traces import POSE_COLUMNS
from holdstill.results import Assessment, Motion, Outcome

Record = dict[str, Any]

MOTION_CAVEAT = (
    "A magnitude image cannot tell the direction of time: lines +k and -k may be swapped. "
    "Poses are relative to the pose at the centre of k-space."
)


def problem_record(name: str, status: str, summary: str) -> Record:
    """For a scan that was skipped or that failed."""
    return assessment_record(name, None, None, summary) | {"status": status}


def assessment_record(
    name: str, volume: int | None, found: Assessment | None, summary: str
) -> Record:
    return {
        "input": name,
        "volume": volume,
        "status": "assessed" if found else "skipped",
        "grade": found and found.grade,
        "phase_axis": found and found.phase_axis,
        "estimated_error": found and round(found.estimated_error, 3),
        "summary": summary,
        "damage": found and found.damage.astype(float).round(4).tolist(),
    }


def outcome_record(name: str, volume: int, outcome: Outcome) -> Record:
    after = outcome.after
    return assessment_record(name, volume, outcome.before, outcome.summary) | {
        "status": "corrected" if outcome.changed else "unchanged",
        "changed": outcome.changed,
        "grade_after": after and after.grade,
        "estimated_error_after": after and round(after.estimated_error, 3),
        "decisions": [asdict(decision) for decision in outcome.decisions],
        "motion": outcome.motion and _motion_record(outcome.motion),
        "other_packs": [_motion_record(motion) for motion in outcome.other_packs],
    }


def _motion_record(motion: Motion) -> Record:
    return {
        "phase_axis": motion.phase_axis,
        "caveat": MOTION_CAVEAT,
        "slices": motion.slices and list(motion.slices),
        "deform": motion.deform,
        "first_line": -(len(motion.poses) // 2),
        "columns": list(POSE_COLUMNS),
        "poses": motion.poses.astype(float).round(4).tolist(),
    }
