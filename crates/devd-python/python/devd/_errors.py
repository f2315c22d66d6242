"""The exceptions that the native module raises."""

from ._devd import Listing


class DevdError(Exception):
    """The base class of devd's exceptions."""


class InvalidArgumentError(DevdError, ValueError):
    """An argument has an invalid value."""


class UnavailableError(DevdError):
    """The master, the cluster spec or a task that the result depends on is unreachable."""


class IncompleteError(UnavailableError):
    """A task is missing, or discovery failed. `listing` has the partial result."""

    def __init__(self, message: str, listing: Listing) -> None:
        super().__init__(message)
        self.listing = listing

    def __reduce__(self) -> tuple[type["IncompleteError"], tuple[str, Listing]]:
        return type(self), (str(self), self.listing)


class PlacementError(DevdError):
    """No device matches, or the device policy forbids copying an input."""
