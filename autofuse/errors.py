"""The errors that autofuse raises on its own account."""


class AutofuseError(Exception):
    """Base of autofuse's own errors."""


class TraceError(AutofuseError):
    """A function does something that cannot be recorded in a graph."""


class LimitError(AutofuseError):
    """A graph is past one of the documented limits."""


class ScheduleError(AutofuseError):
    """A schedule step is illegal. A search may skip the candidate."""


class CompileError(AutofuseError):
    """The native compiler is missing or rejected generated source. A search must not hide it."""
