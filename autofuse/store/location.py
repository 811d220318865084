"""Where the database is, and how to name it without giving away a password."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from platformdirs import user_data_path

Address: TypeAlias = str | os.PathLike[str] | None

_URL = re.compile(r"[\w+]+:/")
_SQLITE_URL = re.compile(r"sqlite(?:\+pysqlite)?:///(?!:memory:)(?P<path>[^?]+)")
# Greedy, so that a password holding an unescaped "@" or "/" is covered whole.
_USER_PASSWORD = re.compile(r"(:/+[^:/]*:)(.*)(?=@)", re.DOTALL)
_KEYWORD_PASSWORD = re.compile(r"(password\s*=\s*)(.*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Location:
    """A SQLite file, or else the URL of a server. It prints without its password."""

    path: Path | None
    url: str = field(default="", repr=False)

    @classmethod
    def resolve(cls, address: Address = None) -> Location:
        """The database at a URL or path; by default AUTOFUSE_DB, else a file in the user's data folder."""
        text = os.fspath(address or os.environ.get("AUTOFUSE_DB") or user_data_path("autofuse") / "autofuse.db")
        if sqlite := _SQLITE_URL.fullmatch(text):
            text = unquote(sqlite["path"])
        elif _URL.match(text.strip()) or _KEYWORD_PASSWORD.search(text):
            return cls(None, text.strip())
        return cls(Path(os.path.expanduser(text)).absolute())

    @property
    def absent(self) -> bool:
        """Whether this is a file that nothing has created yet."""
        try:
            if self.path is not None:
                self.path.stat()
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def redact(self, text: str) -> str:
        """`text`, such as a driver's message, with every spelling of the password blanked out."""
        for pattern in (_USER_PASSWORD, _KEYWORD_PASSWORD):
            if (found := pattern.search(self.url)) and found[2]:
                for secret in (found[2], unquote(found[2])):
                    text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text

    def __str__(self) -> str:
        if self.path is not None:
            return str(self.path)
        hidden = [found.span(2) for p in (_USER_PASSWORD, _KEYWORD_PASSWORD) if (found := p.search(self.url))]
        if not hidden:
            return self.url
        starts, ends = zip(*hidden, strict=True)
        return f"{self.url[: min(starts)]}***{self.url[max(ends) :]}"
