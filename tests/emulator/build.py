"""Builds CUDA text into a host program, with sanitizers."""

import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
RUNTIME = ("threads.cpp", "memory.cpp", "mailboxes.cpp", "main.cpp")
COMPILER = ["g++", "-std=c++17", "-pipe", "-g1", "-fcf-protection=none", f"-I{HERE}"]
SANITIZE = "-fsanitize=address,alignment,bounds,signed-integer-overflow,shift-exponent,integer-divide-by-zero"
KERNEL_OPTIONS = [
    "-O0",  # an optimizer would drop checks of repeated accesses, and with them races
    "-w",
    "-ffp-contract=off",
    SANITIZE,
    "-fno-sanitize-recover=all",
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-instrumentation-with-call-threshold=0",
    *(f"-Wl,--wrap=__asan_{access}{size}" for access in ("load", "store") for size in (1, 2, 4, 8, 16, "N")),
]

# Calls a kernel with each 8-byte word read as the type of its parameter.
ENTRY = """
#line 1 "entry"
template <class... Parameters, int... i>
static void call_with(void (*kernel)(Parameters...), const machine::Word* words, Positions<i...>) {
    kernel(__builtin_bit_cast(Parameters, words[i])...);
}
template <class... Parameters>
static void call(void (*kernel)(Parameters...), const machine::Word* words) {
    call_with(kernel, words, Positions<__integer_pack(sizeof...(Parameters))...>{});
}
"""


class EmulationError(AssertionError):
    """The CUDA text did not build, or did something that is undefined on a GPU."""

    def __init__(self, report: str, source: str) -> None:
        report = report.partition("Shadow bytes around")[0][:3000]
        lines = source.splitlines()
        named = dict.fromkeys(int(number) for number in re.findall(r"kernel\.cu:(\d+)", report))
        quoted = [f"{number:5}| {lines[number - 1].strip()}" for number in named if 0 < number <= len(lines)]
        super().__init__("\n".join([report.rstrip(), *quoted[:6]]))
        self.source = source


@functools.cache
def _runtime() -> Path:
    """The emulator's own object file, built once per version of its source."""
    files = [HERE / name for name in (*RUNTIME, "state.h", "machine.h")]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    target = HERE.parents[1] / "build" / "emulator" / f"{digest}.o"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            # No sanitizer here, but its poisoning macros; no fortify, which refuses jumps between stacks.
            options = ["-O2", "-D__SANITIZE_ADDRESS__", "-U_FORTIFY_SOURCE", "-r", "-o", f"{folder}/runtime.o"]
            subprocess.run([*COMPILER, *options, *(HERE / name for name in RUNTIME)], check=True)
            Path(folder, "runtime.o").replace(target)
    return target


def build(source: str, kernels: list[str], folder: Path, replacing: str = "") -> Path:
    """Builds `source`, with the host's hardware.h in place of the text `replacing`. Line numbers are kept."""
    text = source
    if replacing:
        before, found, after = source.partition(replacing)
        assert found, "the program does not contain the prelude's hardware.h"
        resume = (before + found).count("\n") + 1
        text = f'{before}\n#include "hardware.h"\n#line {resume} "kernel.cu"\n{after}'
    calls = "".join(f"if (kernel == {i}) call({name}, words);" for i, name in enumerate(kernels))
    (folder / "emulated.cpp").write_text(
        f'#include "builtins.h"\ntemplate <int...> struct Positions {{}};\n#line 1 "kernel.cu"\n{text}{ENTRY}'
        f"void machine::enter_kernel(int kernel, const Word* words) {{ {calls} }}\n"
    )
    command = [*COMPILER, *KERNEL_OPTIONS, "emulated.cpp", _runtime(), "-o", "emulated"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise EmulationError(result.stderr, source)
    return folder / "emulated"
