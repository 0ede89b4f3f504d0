"""Removing local paths from results that are stored or shared."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePath
from typing import Any

_PATH_FIELDS = ("input", "output", "motion_file")
_WORD_START = r"""(?<![^\s'"(=])"""
_ABSOLUTE_PREFIX = r"(?:[A-Za-z]:)?[/\\]+"
_DIRECTORY_NAMES = r"(?:[^\s/\\]+[/\\]+)*"


def redact_records(
    records: Iterable[Mapping[str, Any]], paths: Collection[PurePath]
) -> list[dict[str, Any]]:
    """Return `records` without their path fields, and with file names for paths in `summary`.

    `paths` are the absolute paths that a summary may quote. Their directories are recognised even
    if they contain spaces, which end any other path.
    """
    return [
        {name: value for name, value in record.items() if name not in _PATH_FIELDS}
        | {"summary": _redact_text(record["summary"], paths)}
        for record in records
    ]


def _redact_text(text: str, paths: Collection[PurePath]) -> str:
    if not re.search(_WORD_START + _ABSOLUTE_PREFIX, text):
        return text
    directories = {str(directory) for path in paths for directory in path.parents if directory.name}
    prefixes = [re.escape(name) + r"[/\\]" for name in sorted(directories, key=len, reverse=True)]
    prefix = "|".join([*prefixes, _ABSOLUTE_PREFIX])
    return re.sub(rf"{_WORD_START}(?:{prefix}){_DIRECTORY_NAMES}(?=\S)", "", text)
