"""Lists a cluster's devices, checks their health, and reports missing tasks."""

from ._devd import (
    VERSION,
    Config,
    Device,
    DeviceSpec,
    Event,
    Finding,
    Listing,
    Placement,
    Report,
    Server,
    Session,
    Task,
    Watch,
    canonicalize,
    current_device,
    device,
    list_local_devices,
)
from ._errors import (
    DevdError,
    IncompleteError,
    InvalidArgumentError,
    PlacementError,
    UnavailableError,
)

__version__ = VERSION
config = Config()

__all__ = [
    "DevdError",
    "Device",
    "DeviceSpec",
    "Event",
    "Finding",
    "IncompleteError",
    "InvalidArgumentError",
    "Listing",
    "Placement",
    "PlacementError",
    "Report",
    "Server",
    "Session",
    "Task",
    "UnavailableError",
    "Watch",
    "canonicalize",
    "config",
    "current_device",
    "device",
    "list_local_devices",
]
