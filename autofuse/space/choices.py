"""Rules ask for choices by name. Each has a default, so one code gives the untuned schedule and the whole space."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

Choice = int | str | bool
Choices = Mapping[str, Choice]
Option = TypeVar("Option", int, str, bool)


class Knob(NamedTuple):
    options: tuple[Choice, ...]
    value: Choice


@dataclass(frozen=True)
class Chooser:
    """Answers for one kernel, whose knobs are named `scope.knob`, and notes in `asked` what was asked."""

    choices: Choices
    defaults: Choices  # by bare name, in place of the rules' own
    asked: dict[str, Knob]
    scope: str

    def pick(self, name: str, options: Sequence[Option], default: Option) -> Option:
        key = f"{self.scope}.{name}"
        wanted = self.choices.get(key, self.defaults.get(name))
        value = next((option for option in options if option == wanted), default)
        self.asked[key] = Knob(tuple(options), value)
        return value

    def number(self, name: str, options: Sequence[int], ideal: float) -> int:
        """The default is the largest option that does not pass `ideal`."""
        return self.pick(name, options, max((option for option in options if option <= ideal), default=options[0]))

    def flag(self, name: str, default: bool) -> bool:
        return self.pick(name, (False, True), default)
