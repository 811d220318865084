"""The native compilers, the cache of their binaries, and what is said when one is missing."""

import sys

import pytest

import autofuse as af
from autofuse.runtime import nvrtc
from autofuse.runtime.binary import Binary, Usage
from autofuse.runtime.binary_cache import cached
from autofuse.runtime.cc import compile_c
from autofuse.runtime.devices import detect_device
from autofuse.runtime.errors import DeviceError

BINARY = Binary(b"\x7fELF\n\0code", {"kernel0": Usage(32, 0, 128)})


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Asks an empty cache for a key, and says whether the binary had to be built."""
    monkeypatch.setenv("AUTOFUSE_CACHE", str(tmp_path))

    def ask(key):
        built = []
        assert cached(key, lambda: built.append(key) or BINARY) == BINARY
        return bool(built)

    return ask


def test_a_binary_is_built_once_for_each_key(builds):
    assert [builds(key) for key in "abab"] == [True, True, False, False]


def test_a_damaged_entry_is_built_again(builds, tmp_path):
    builds("a")
    [entry] = tmp_path.glob("binaries/*/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert [builds("a"), builds("a")] == [True, False]


def test_a_cache_that_others_can_write_to_is_not_read(builds, tmp_path):
    builds("a")
    (tmp_path / "binaries").chmod(0o777)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert builds("a")


def test_a_cache_that_cannot_be_made_is_no_error(builds, tmp_path):
    (tmp_path / "binaries").write_text("a file is in the way")
    assert [builds("a"), builds("a")] == [True, True]


def test_without_a_c_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(af.CompileError, match="Install gcc"):
        compile_c("", ())


def test_rejected_source_comes_with_the_compiler_s_report():
    with pytest.raises(af.CompileError, match="undeclared_name"):
        compile_c("int f() { return undeclared_name; }", ())
    with pytest.raises(af.CompileError, match="undeclared_name"):
        nvrtc.compile_cuda("__global__ void f() { undeclared_name(); }", (), 90)


def test_a_missing_cuda_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy_backends.cuda.api.runtime", None)
    assert detect_device().target == "cpu"
    with pytest.raises(DeviceError, match=r"pip install .*\[cuda13\]"):
        detect_device("cuda")
