"""Makes a failing trial smaller, one simplification at a time."""

import contextlib
from dataclasses import replace

from tests.fuzz.arguments import Argument


def shrunk(trial, still_fails):
    """Goes on from the last simplification that worked, so that those that did not are seldom tried again."""
    position, has_shrunk = 0, False
    while True:
        candidates = list(_simpler(trial))
        found = next((n for n in range(position, len(candidates)) if still_fails(candidates[n])), None)
        if found is not None:
            trial, position, has_shrunk = candidates[found], found, True
        elif has_shrunk:
            position, has_shrunk = 0, False
        else:
            return trial


def _simpler(trial):
    steps, function = trial.steps, trial.function
    if steps or trial.choices is not None:
        yield replace(trial, choices=None, steps=())
    if trial.resize:
        yield replace(trial, resize=None)
    if trial.is_loose:
        yield replace(trial, is_loose=False)
    for simpler in _simpler_functions(function):
        with contextlib.suppress(LookupError):
            if simpler := _without_dead_lines(simpler).with_arguments(simpler.arguments):
                yield replace(trial, function=simpler)
    for number in reversed(range(len(steps))):
        yield replace(trial, steps=steps[:number] + steps[number + 1 :])
    for name in trial.choices or ():
        yield replace(trial, choices={other: value for other, value in trial.choices.items() if other != name})
    for extent in sorted(
        {n for a in function.arguments for n in a.shape if n > 4} - {*(trial.resize or ()), *(trial.scale or ())}
    ):
        if smaller := function.resized(extent, extent // 4 + 1):
            yield replace(trial, function=smaller)


def _simpler_functions(function):
    results, arguments, lines = function.results, function.arguments, function.lines
    if function.update:
        yield replace(function, update=None)
    if len(results) > 2:
        yield from (replace(function, results=(result,)) for result in results)
    for result in results:
        others = tuple(name for name in results if name != result)
        if others:
            yield replace(function, results=others)
        operands = next((line.operands for line in lines if line.name == result), [])
        yield from (replace(function, results=(*others, name)) for name in operands if name not in others)
    for number, line in enumerate(lines):
        for operand in (
            line.operands if line.rule != "cast" and line.code != f"{line.name} = {line.operands[0]}" else ()
        ):
            skipped = replace(line, rule="move", code=f"{line.name} = {operand}")
            yield replace(function, lines=(*lines[:number], skipped, *lines[number + 1 :]))
    for number, argument in enumerate(arguments):
        plain = Argument(argument.dtype, argument.shape, below=argument.below)
        if plain != argument:
            yield replace(function, arguments=(*arguments[:number], plain, *arguments[number + 1 :]))


def _without_dead_lines(function):
    live = {*function.results, *(function.update or ())}
    for line in reversed(function.lines):
        if line.name in live:
            live.update(line.operands)
    return replace(function, lines=tuple(line for line in function.lines if line.name in live))
