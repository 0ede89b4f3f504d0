"""Filling the page templates. Every value is escaped, so users' text stays text."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from holdstill.results import GRADE_NAMES

TEMPLATES = Environment(
    loader=PackageLoader("holdstill.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals["grade_names"] = GRADE_NAMES


def render(template: str, **values: object) -> str:
    """Fill one of the files in `templates/`."""
    return TEMPLATES.get_template(template).render(values)


def data_uri(content: bytes, media_type: str) -> str:
    """A file as an address that needs no server."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"
