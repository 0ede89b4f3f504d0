"""Digests that show whether files have changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from holdstill.io.atomic import contents

Fingerprint = dict[str, str]
"""`content` is a digest of the bytes. `stamp` is a digest of the metadata, to avoid rereading."""

ABSENT_CONTENT = hashlib.sha256().hexdigest()
"""The `content` of a path that has no files."""


def compute_fingerprint(paths: Iterable[Path], cached: Fingerprint | None = None) -> Fingerprint:
    """Return the fingerprint of the files at or below `paths`, or `cached` if it is current."""
    files = list(_iterate_files(paths))
    metadata = [(one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(Path.stat, files)]
    stamp = compute_digest(repr([files, metadata]))
    if cached and cached["stamp"] == stamp:
        return cached
    content = hashlib.sha256()
    for file, file_metadata in zip(files, metadata, strict=True):
        content.update(_hash_file(file, file_metadata))
    return {"stamp": stamp, "content": content.hexdigest()}


def compute_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


@lru_cache(maxsize=16)
def _hash_file(file: Path, metadata: tuple[int, int, int]) -> bytes:
    """`metadata` is a cache key. All series of a zip archive, and all siblings, share files."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _iterate_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from _iterate_files(contents(path))
        elif path.is_file():
            yield path
