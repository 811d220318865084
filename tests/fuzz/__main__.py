"""Runs many random trials in parallel. Each distinct failure is shrunk, and saved as a script that repeats it.

python -m tests.fuzz --count 2000 --on gpu
compute-sanitizer --tool memcheck --report-api-errors no python -m tests.fuzz --on gpu --exact --reductions --count 50
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import re
import signal
import sys
import textwrap
import time
import traceback
from multiprocessing.connection import wait
from pathlib import Path

from autofuse.errors import ScheduleError
from autofuse.runtime.devices import detect_device
from tests.fuzz.reductions import NAMES, reduction_trial
from tests.fuzz.shrinking import shrunk
from tests.fuzz.trials import CPUS, GPUS, Hang, draw_large_trial, draw_trial
from tests.programs import allocate_exactly

DEVICES = {"cpu": CPUS, "emulator": GPUS, "both": CPUS + GPUS, "gpu": GPUS}
SLOW_SECONDS, TRIAL_SECONDS = 15, 90
SCRIPT = """{description}
from autofuse.codegen import lower
from autofuse.runtime.devices import detect_device
from tests.fuzz.regressions import Argument, Function, Line, Trial

trial = {trial!r}
# print(lower(trial.schedule()).body)
trial.check({device})
"""


def cause(error):
    """What two failures of one bug are likely to have in common."""
    if isinstance(error, Hang):
        return "Hang"
    place, complaint = traceback.extract_tb(error.__traceback__)[-1], re.search(r"error\b.*|: .*", str(error))
    words = re.findall(r"\b[a-z]{3,}\b", complaint[0] if complaint else "")[:4]
    return "_".join([type(error).__name__, Path(place.filename).stem, place.name, *words])


def report(job, trial, error, options, gpu):
    deadline, kind = time.monotonic() + options.shrink, cause(error)

    def still_fails(smaller):
        nonlocal error
        if time.monotonic() > deadline:
            return False
        try:
            smaller.check(gpu)
        except Exception as other:
            if cause(other) == kind:
                error = other
                return True
        return False

    # One kind of crash is one bug, but wrong values may have any number of reasons.
    path = options.out / f"{kind}{f'_{job}' if isinstance(error, AssertionError) else ''}.py"
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return print(f"--- {job} failed like {path}", flush=True)
    signal.alarm(TRIAL_SECONDS + options.shrink)
    trial = shrunk(trial, still_fails)
    with contextlib.suppress(Exception):
        if (
            trial.choices is not None
            and not isinstance(error, Hang | ScheduleError)
            and still_fails(trial.spelled_out())
        ):
            trial = shrunk(trial.spelled_out(), still_fails)
    description = f"{trial}\n{''.join(traceback.format_exception(error, limit=-2, chain=False))[-1500:]}"
    device = 'detect_device("cuda")' if gpu else ""
    path.write_text(SCRIPT.format(description=textwrap.indent(description, "# "), trial=trial, device=device))
    print(f"--- {job} failed: {path}\n{description}", flush=True)


def run(job, options, gpu):
    """Whether the trial for a seed, or for the name of a reduction, passes."""
    if isinstance(job, str):
        trial = reduction_trial(job)
    elif options.large:
        trial = draw_large_trial(random.Random(job), DEVICES[options.on])
    else:
        trial = draw_trial(random.Random(job), DEVICES[options.on], options.elements)
    try:
        trial.check(gpu)
    except Exception as error:
        report(job, trial, error, options, gpu)
        return False
    return True


def work(jobs, options, deadline, taken, passed, current):
    gpu = detect_device("cuda") if options.on == "gpu" else None
    if options.exact:
        allocate_exactly()
    while time.monotonic() < deadline:
        with taken.get_lock():
            current.value, taken.value = taken.value, taken.value + 1
        if current.value >= len(jobs):
            return
        signal.alarm(TRIAL_SECONDS)
        job, started = jobs[current.value], time.monotonic()
        if run(job, options, gpu):
            if (seconds := time.monotonic() - started) > SLOW_SECONDS:
                print(f"--- {job} took {seconds:.0f} s", flush=True)
            with passed.get_lock():
                passed.value += 1
        elif gpu:  # a fault ruins the CUDA context, so a new process takes over
            sys.exit(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--on", choices=DEVICES, default="both", help="both: the CPU target and the emulator")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--reductions", action="store_true", help="first run every reducer at every level")
    parser.add_argument("--large", action="store_true", help="schedule and lower for large arrays, and run nothing")
    parser.add_argument("--exact", action="store_true", help="allocate GPU arrays exactly, for compute-sanitizer")
    parser.add_argument("--elements", type=int, default=20_000, help="the most in a function's first argument")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no trial after this long")
    parser.add_argument("--shrink", type=int, default=30, help="seconds for shrinking each failure")
    parser.add_argument("--out", type=Path, default=Path("build/failures"), help="the folder for the scripts")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    jobs = [*(NAMES if options.reductions else ()), *range(options.first, options.first + options.count)]
    context, started, workers = multiprocessing.get_context("fork"), time.monotonic(), {}
    taken, passed = context.Value("i"), context.Value("i")

    def start():
        current = context.Value("i", -1)
        worker = context.Process(target=work, args=(jobs, options, started + options.seconds, taken, passed, current))
        worker.start()
        workers[worker.sentinel] = worker, current

    last_moment = started + options.seconds + options.shrink + SLOW_SECONDS
    for _ in range(options.processes):
        start()
    while workers:
        ended = wait(workers, min(last_moment - time.monotonic(), 3600))
        worker, current = workers.pop(ended[0] if ended else next(iter(workers)))
        if not ended:
            worker.kill()
        worker.join()
        if worker.exitcode and current.value in range(len(jobs)):
            if worker.exitcode < 0:
                print(f"--- {jobs[current.value]} ended by {signal.Signals(-worker.exitcode).name}", flush=True)
            start()
    count = min(taken.value, len(jobs))
    print(f"{passed.value} of {count} trials agree with the reference ({time.monotonic() - started:.0f} s)")
    return not 0 < passed.value == count


if __name__ == "__main__":
    sys.exit(main())
