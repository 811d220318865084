"""What can go wrong between a call and its kernel."""

from autofuse.errors import AutofuseError


class DeviceError(AutofuseError):
    """The device that was asked for is absent, or a package that drives it is not installed."""


class ArgumentError(AutofuseError, ValueError):
    """An argument cannot be handed to a kernel."""


class GradientError(AutofuseError, RuntimeError):
    """A call would lose a gradient."""
