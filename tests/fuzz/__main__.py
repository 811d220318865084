"""Runs many random trials in parallel, and prints each failure shrunk.

python -m tests.fuzz --count 2000 --on gpu
compute-sanitizer --tool memcheck --error-exitcode 1 python -m tests.fuzz --on gpu --exact --reductions
"""

import argparse
import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
from multiprocessing.connection import wait

from autofuse.runtime.devices import detect_device
from tests.fuzz.reductions import NAMES, reduction_trial
from tests.fuzz.shrinking import shrunk
from tests.fuzz.trials import CPUS, GPUS, draw_unscheduled, with_schedule
from tests.programs import allocate_exactly

DEVICES = {"cpu": CPUS, "emulator": GPUS, "both": CPUS + GPUS, "gpu": GPUS}
TRIAL_SECONDS = 90


def cause(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return type(error), place.filename, place.lineno


def report(job, trial, error, options, gpu):
    def still_fails(smaller):
        nonlocal error
        try:
            smaller.check(gpu)
        except Exception as other:
            if cause(other) == cause(error):
                error = other
                return True
        return False

    if options.shrink and still_fails(trial):
        signal.alarm(10 * TRIAL_SECONDS)
        trial = shrunk(trial, still_fails)
    details = "".join(traceback.format_exception(error, limit=-3))[-2500:]
    print(f"--- {job} failed\n{trial}\n{details}{trial!r}\n", flush=True)


def run(job, options, gpu):
    """Whether the trial for a seed, or for the name of a reduction, passes."""
    trial = None
    try:
        if isinstance(job, str):
            trial = reduction_trial(job)
        else:
            dice = random.Random(job)
            trial = draw_unscheduled(dice, DEVICES[options.on], options.elements)
            trial = with_schedule(dice, trial)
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
        if run(jobs[current.value], options, gpu):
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
    parser.add_argument("--exact", action="store_true", help="allocate GPU arrays exactly, for compute-sanitizer")
    parser.add_argument("--elements", type=int, default=20_000, help="the most in a function's first argument")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no trial after this long")
    parser.add_argument("--shrink", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    jobs = [*(NAMES if options.reductions else ()), *range(options.first, options.first + options.count)]
    context, started, workers = multiprocessing.get_context("fork"), time.monotonic(), {}
    taken, passed = context.Value("i"), context.Value("i")

    def start():
        current = context.Value("i", -1)
        worker = context.Process(target=work, args=(jobs, options, started + options.seconds, taken, passed, current))
        worker.start()
        workers[worker.sentinel] = worker, current

    for _ in range(options.processes):
        start()
    while workers:
        worker, current = workers.pop(wait(workers)[0])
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
