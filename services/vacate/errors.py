"""The errors that reach a person, as one line and without a traceback."""


class VacateError(Exception):
    """Something that the user can put right. The message names the cause."""


class UnavailableError(VacateError):
    """A server did not answer. Trying again may help."""
