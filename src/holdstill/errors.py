"""The exceptions that users are meant to see."""


class HoldstillError(Exception):
    """A fault in what was given or asked for. Its text is one line that names the cause."""


class UnsuitableScanError(HoldstillError):
    """A sound file of a kind that holdstill does not work on. A batch skips it and goes on."""
