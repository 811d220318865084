"""Shrunken trials that once failed."""

from tests.fuzz.arguments import Argument
from tests.fuzz.functions import Function
from tests.fuzz.reference import Line
from tests.fuzz.trials import Trial
