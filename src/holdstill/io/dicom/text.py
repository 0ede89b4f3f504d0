"""Writing text in the character set of a dataset without loss.

pydicom replaces characters with "?" when it encodes some valid strings, such as a mixture of
ASCII and half-width katakana. It writes values of type `bytes` unchanged.
"""

from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings, encode_string
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, VR

_ESCAPE = b"\x1b"


def encode_text(text: str, dataset: Dataset) -> bytes:
    """Return `text` in the SpecificCharacterSet of `dataset`."""
    encodings = convert_encodings(dataset.get("SpecificCharacterSet"))
    if len(encodings) == 1:
        return text.encode(encodings[0], errors="replace")
    return encode_string(text, encodings)


def preserve_text_bytes(dataset: Dataset) -> None:
    """Replace the unparsed non-ASCII text in `dataset` and its sequences with `bytes` values."""
    for tag, unparsed in list(dataset.items()):
        element, content = dataset[tag], unparsed.value
        if element.VR == VR.SQ:
            for item in element.value:
                preserve_text_bytes(item)
        elif element.VR in CUSTOMIZABLE_CHARSET_VR and _is_non_ascii(content):
            dataset[tag] = DataElement(tag, element.VR, content)


def _is_non_ascii(content: object) -> bool:
    return isinstance(content, bytes) and (not content.isascii() or _ESCAPE in content)
