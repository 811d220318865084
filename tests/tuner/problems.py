"""Small problems for the tuner's tests, and candidates that misbehave."""

from dataclasses import replace

import numpy as np

import autofuse as af
from autofuse.codegen.program import Launch
from autofuse.runtime.compiler import compile_program
from autofuse.tuner import builder
from autofuse.tuner.builder import Job

COUNT = 4096

# Each is the body of a loop over i that should compute y = -x.
RIGHT = "y[i] = -x[i];"
CRASHES = RIGHT + " if (i == 7) *(volatile float*)8 = 0;"
HANGS = RIGHT + " while (((volatile float*)y)[i] != 12345.f) {}"
OVERRUNS = RIGHT + " y[i + 1] = 0;"
MISCOUNTS = "y[i] = i == 1234 ? -x[i] * 1.001f : -x[i];"


def problem_of(function, *arguments, target="cpu"):
    [problem] = af.jit(function).problems(arguments, {}, target)
    return problem


def softmax(rows=64, columns=256, target="cpu"):
    def softmax(x):
        e = np.exp(x - x.max(axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    return problem_of(softmax, af.spec((rows, columns), "float32"), target=target)


def negative(count=COUNT, target="cpu"):
    def negative(x):
        return -x

    return problem_of(negative, af.spec((count,), "float32"), target=target)


def default_build(problem, device):
    return builder.build(Job.of(problem, device), {})


def rewritten(build, device, statement):
    """A build of `negative` whose code is one serial loop around `statement`."""
    loop = f"for (int i = 0; i < {COUNT}; ++i) {{ {statement} }}"
    if device.is_gpu:
        body = f'extern "C" __global__ void kernel0(float* x, float* y, float* scratch) {{ {loop} }}'
    else:
        pointers = "float *x = (float*)words[0], *y = (float*)words[1], *scratch = (float*)words[2];"
        body = f"void run(const long long* words, int threads) {{ {pointers} {loop} }}"
    program = replace(build.program, body=body, kernels=(Launch("kernel0", 1, 1, 1, 0),))
    return replace(build, program=program, digest=statement, binary=compile_program(program, device))
