"""Errors that users see. Each carries its gRPC status and a stable `ErrorInfo` reason.

A message is one line that says what was found and what to do. It never holds patient data.
"""


class DropweightsError(Exception):
    """The base of every expected failure."""

    status = "INTERNAL"
    reason = "INTERNAL"


class ImageError(DropweightsError):
    """The image cannot be read, or holds nothing to score."""

    status = "INVALID_ARGUMENT"
    reason = "BAD_IMAGE"


class ImageTooLargeError(ImageError):
    """The file or frame is past a limit."""

    reason = "IMAGE_TOO_LARGE"


class InputError(DropweightsError):
    """A setting, recipe, request or labelled data set is not usable."""

    status = "INVALID_ARGUMENT"
    reason = "BAD_INPUT"


class UnknownModelError(DropweightsError):
    """No such model or version."""

    status = "NOT_FOUND"
    reason = "UNKNOWN_MODEL"


class ReleaseError(DropweightsError):
    """A release is damaged, or a backend does not reproduce it."""

    status = "FAILED_PRECONDITION"
    reason = "BAD_RELEASE"


class UnavailableError(DropweightsError):
    """The server or its backend cannot be reached."""

    status = "UNAVAILABLE"
    reason = "UNAVAILABLE"


class AuditError(UnavailableError):
    """The decision could not be recorded, so it is withheld."""

    reason = "AUDIT_FAILED"


class CredentialsError(DropweightsError):
    """The caller's token is missing or not accepted."""

    status = "UNAUTHENTICATED"
    reason = "UNAUTHENTICATED"


class OverloadedError(DropweightsError):
    """A queue is full. Try again later."""

    status = "RESOURCE_EXHAUSTED"
    reason = "OVERLOADED"


class DeadlineError(DropweightsError):
    """No answer came in time."""

    status = "DEADLINE_EXCEEDED"
    reason = "DEADLINE_EXCEEDED"


def printable(text: object) -> str:
    """Text from users, such as a file's name, with nothing left that a terminal would obey."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in whole)
