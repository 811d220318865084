"""Makes a failing trial smaller, for failures that were found outside Hypothesis."""

from dataclasses import replace

from tests.fuzz.arguments import Argument


def shrunk(trial, still_fails):
    while smaller := next(filter(still_fails, _simpler(trial)), None):
        trial = smaller
    return trial


def _simpler(trial):
    steps, function = trial.steps, trial.function
    if steps:
        yield replace(trial, steps=())
    for number in reversed(range(len(steps))):
        yield replace(trial, steps=steps[:number] + steps[number + 1 :])
    if trial.resize:
        yield replace(trial, resize=None)
    for simpler in _simpler_functions(function):
        yield replace(trial, function=_without_dead_lines(simpler))


def _simpler_functions(function):
    results, arguments = function.results, function.arguments
    if function.update:
        yield replace(function, update=None)
    for result in results:
        others = tuple(name for name in results if name != result)
        if others:
            yield replace(function, results=others)
        operands = next((line.operands for line in function.lines if line.name == result), [])
        yield from (replace(function, results=(*others, name)) for name in operands if name not in others)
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
