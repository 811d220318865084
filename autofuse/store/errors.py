"""How the database reports trouble."""

from autofuse.errors import AutofuseError


class StoreError(AutofuseError):
    """The database, a record in it or an exported file cannot be used."""


class StoreWarning(UserWarning):
    """A call could not use the database, and went on without it."""


class MissingRecordError(StoreError):
    """The database holds nothing under the name or id asked for."""
