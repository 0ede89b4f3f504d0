"""The work on one scan of a batch. This module loads torch, so only workers import it."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from holdstill import __version__
from holdstill.api.assessing import Grading, assess
from holdstill.api.correcting import Correction, correct
from holdstill.api.engine import model_files, ready_model
from holdstill.api.pages import render_report
from holdstill.errors import HoldstillError, UnsuitableScanError
from holdstill.io import ScanFiles, read_scan, write_scan
from holdstill.io.fingerprints import Fingerprint, compute_digest, compute_fingerprint
from holdstill.io.manifest import Manifest, ManifestEntry
from holdstill.io.reading import blaming
from holdstill.io.sidecars import as_json
from holdstill.scan import Scan
from holdstill.workflows.tasks import Result, Settings, Task
from holdstill.workflows.thumbnails import attach_thumbnail


def prepare(settings: Settings) -> str:
    """Load the model, and give a digest of all that the results depend on besides the scan."""
    ready_model(settings.model, settings.device)
    model = compute_fingerprint(model_files(settings.model))["content"]
    dependencies = [__version__, model, settings.phase_axis, settings.fast, settings.force]
    return compute_digest(repr(dependencies))


def work(task: Task, settings: Settings, settings_digest: str) -> Result:
    """Whatever goes wrong with this scan is in the result, so that the batch goes on."""
    try:
        if task.manifest is None:
            grading = _process_scan(task, _read_input(task, settings), settings)
            return Result.from_records(task, grading.records())
        with task.manifest.lock_entry(task.name) as entry:
            result = _update_entry(task, settings, settings_digest, task.manifest, entry)
            return attach_thumbnail(result) if task.needs_thumbnail else result
    except Exception as error:
        return _describe_error(task, error)


def derive(files: ScanFiles, output: Path, settings: Settings) -> str:
    """Correct one series for the DICOM node, and say what was done."""
    result = correct(read_scan(files), **asdict(settings))
    write_scan(result.scan, output)
    return f"grade {result.grade_before or 'unknown'}. {result.summary}"


def _update_entry(
    task: Task, settings: Settings, settings_digest: str, manifest: Manifest, entry: ManifestEntry
) -> Result:
    """Return the stored result if it is current. Otherwise run `task`, and store its result."""
    has_result, previous_state = entry.result is not None, _describe_state(entry)
    try:
        if task.scan.error_message:
            entry.settings = None
            task.scan.check_readable()
        inputs = _fingerprint_inputs(task, entry)
        is_current = _has_same_content(entry, inputs) and entry.settings == settings_digest
        if (
            is_current
            and entry.result
            and not settings.overwrite
            and all(manifest.is_intact(entry, path) for path in task.outputs.paths)
        ):
            return Result.from_records(task, entry.result["records"], reused=True)
        # Reports under other names stay valid only if neither the result nor an image changes.
        is_superseded = bool(task.outputs.image) or not is_current
        result = _run_and_publish(task, settings, manifest, entry, inputs, is_superseded)
        entry.settings, entry.result = settings_digest, {"records": result.redact_records()}
    except Exception as error:
        result = _describe_error(task, error)
        # A refusal to replace the outputs leaves them, and so their result, valid.
        if not entry.settings:
            entry.result = {"records": result.redact_records()}
    manifest.save_entry(entry)
    return replace(
        result, supersedes_result=has_result and _describe_state(entry) != previous_state
    )


def _describe_state(entry: ManifestEntry) -> str:
    return as_json([entry.inputs and entry.inputs["content"], entry.settings, entry.result])


def _has_same_content(entry: ManifestEntry, inputs: Fingerprint) -> bool:
    return entry.inputs is not None and entry.inputs["content"] == inputs["content"]


def _fingerprint_inputs(task: Task, entry: ManifestEntry) -> Fingerprint:
    with blaming(task.scan.location):
        others = (file for scan in task.siblings for file in scan.files if os.access(file, os.R_OK))
        return compute_fingerprint([*task.scan.files, *others], entry.inputs)


def _run_and_publish(
    task: Task,
    settings: Settings,
    manifest: Manifest,
    entry: ManifestEntry,
    inputs: Fingerprint,
    is_superseded: bool,
) -> Result:
    """If `is_superseded`, the outputs of `entry` that `task` does not write are removed."""
    previous_settings, entry.settings = entry.settings, None
    scan = _read_input(task, settings)
    outputs = replace(task.outputs)
    other_paths = set(manifest.list_outputs(entry)).difference(outputs.paths)
    stale_paths = sorted(filter(Path.exists, other_paths)) if is_superseded else []
    outputs.check(scan, overwrite=True, stale_paths=stale_paths)
    # The targets come first: a file that is modified after this check no longer matches them.
    source = compute_digest(str(task.scan.location.resolve()))
    if not settings.overwrite:
        entry.settings = previous_settings
        _check_same_source(task, entry, source, inputs)
        manifest.check_ownership(entry, outputs.targets.values())
        entry.settings = None

    grading = _process_scan(task, scan, settings)
    with manifest.record_writes(entry, outputs.targets.values()) as outputs.before_commit:
        if isinstance(grading, Correction):
            grading.write(outputs)
        else:
            report = render_report(scan, scan, grading.outcomes) if outputs.report else None
            outputs.write(scan, report=report)
    if is_superseded:
        keys = set(map(manifest.get_key, outputs.paths))
        entry.outputs = {key: value for key, value in entry.outputs.items() if key in keys}
    entry.source, entry.inputs = source, inputs
    return Result.from_records(task, grading.records())


def _check_same_source(task: Task, entry: ManifestEntry, source: str, inputs: Fingerprint) -> None:
    """Raise if the existing image was made from other content at another path."""
    image = task.outputs.image
    is_same_input = _has_same_content(entry, inputs) or entry.source in (None, source)
    if image and image.exists() and not is_same_input:
        raise HoldstillError(f"{image}: came from another input; use --overwrite to replace it")


def _read_input(task: Task, settings: Settings) -> Scan:
    scan = read_scan(task.scan, force=settings.force)
    return replace(scan, sidecar={**task.sidecar_defaults, **scan.sidecar, **task.sidecar})


def _process_scan(task: Task, scan: Scan, settings: Settings) -> Grading:
    if task.outputs.image:
        return correct(scan, siblings=_read_siblings(task.siblings, settings), **asdict(settings))
    return assess(
        scan,
        phase_axis=settings.phase_axis,
        model=settings.model,
        device=settings.device,
        force=settings.force,
    )


def _read_siblings(scans: Iterable[ScanFiles], settings: Settings) -> Iterator[Scan]:
    """Yield the readable ones of `scans`. The others fail in their own tasks."""
    for files in scans:
        with suppress(HoldstillError):
            yield read_scan(files, force=settings.force)


def _describe_error(task: Task, error: Exception) -> Result:
    if isinstance(error, HoldstillError):
        status = "skipped" if isinstance(error, UnsuitableScanError) else "failed"
        return Result.problem(task, status, str(error))
    if isinstance(error, OSError) and error.strerror:
        return Result.problem(task, "failed", f"{error.filename}: {error.strerror}")
    return Result.problem(task, "failed", " ".join(f"{type(error).__name__}: {error}".split()))
