"""Keeps a graph's plans on disk, so that a restart neither traces nor divides it again.

AOTAutograd stores and restores the entries, with its own wrappers and its guards on dynamic sizes. The key and the
folder are ours: its key takes a second to hash the files of Inductor and Triton, and in 2.11 lacks autocast's dtype.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import pickle
import pkgutil
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor.output_code import OutputCode
from torch._ops import OperatorBase, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import extract_tensor_metadata, unset_fake_temporarily
from torch.nn.attention import _cur_sdpa_kernel_backends

import autofuse
from autofuse.frontend.pytorch.plan import Boxed, Plan
from autofuse.frontend.pytorch.tensors import SYMBOLIC, hint
from autofuse.runtime.folders import private_folder

Binder = Callable[[str, Plan], Boxed]

MOST_ENTRIES = 512

_SETTINGS = {
    "force_autograd_cache": True,
    "bundled_autograd_cache": True,
    "enable_remote_autograd_cache": False,
    "force_non_lazy_backward_lowering": True,  # or else the entry would be written after `caching` has ended
}
_binder: ContextVar[Binder] = ContextVar("binder")


class Pass(OutputCode):
    """An inference, forward or backward pass. It is stored as its plan, and bound to kernels again when loaded."""

    def __init__(self, kind: str, plan: Plan, run: Boxed) -> None:
        self._kind, self._plan, self._run = kind, plan, run
        self._boxed_call = True

    def __call__(self, inputs: Any) -> Any:
        return self._run(inputs)

    def __getstate__(self) -> bytes:
        stored = io.BytesIO()
        with unset_fake_temporarily():  # a constant on a GPU is really copied to the host
            _Pickler(stored).dump((self._kind, self._plan))
        return stored.getvalue()

    def __setstate__(self, stored: bytes) -> None:
        self._kind, self._plan = pickle.loads(stored)
        self._boxed_call = True

    def __copy__(self) -> Pass:
        """AOTAutograd copies what it stores, which would pickle the plan twice."""
        return self

    def prepare_for_serialization(self) -> None:
        """`__getstate__` leaves the kernels out."""

    def post_compile(self, *_: Any) -> None:
        """AOTAutograd calls this on the entry whose guards hold."""
        self._run = _binder.get()(self._kind, self._plan)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, OpOverload):
            return pkgutil.resolve_name, (f"torch:ops.{value}",)
        return (pkgutil.resolve_name, (value.__name__,)) if isinstance(value, ModuleType) else NotImplemented


@contextlib.contextmanager
def caching(module: fx.GraphModule, inputs: Sequence[Any], bind: Binder) -> Iterator[None]:
    """Within this, AOTAutograd looks `module` up before it compiles it. `bind` makes a stored plan run."""
    folder = private_folder("plans") if _is_self_contained(module, inputs) else None
    if folder is None:
        yield
        return
    key, token = _key(module, inputs), _binder.set(bind)
    try:
        with (
            torch._functorch.config.patch(_SETTINGS),
            patch.object(autograd_cache, "autograd_cache_key", return_value=(key, [])),
            patch.object(autograd_cache.AOTAutogradCache, "_get_tmp_dir", return_value=str(folder)),
        ):
            yield
    finally:
        _binder.reset(token)
    with contextlib.suppress(OSError):
        os.utime(folder / key)
        for stale in sorted(folder.iterdir(), key=os.path.getmtime)[:-MOST_ENTRIES]:
            shutil.rmtree(stale)


def _is_self_contained(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether the graph's text and its inputs' layouts say all that it does.

    Custom operators, subgraphs and tensor subclasses have code elsewhere, and inputs that alias need more guards.
    """
    tensors = [x for x in inputs if not isinstance(x, SYMBOLIC)]
    if not all(type(x) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(x) for x in tensors):
        return False
    if len({x.untyped_storage()._cdata for x in tensors}) < len(tensors) or list(module.children()):
        return False
    for node in module.graph.nodes:
        is_operator = isinstance(node.target, OperatorBase | OpOverloadPacket)
        if node.op == "get_attr" or (is_operator and not str(node.target).startswith("aten.")):
            return False
    try:
        autograd_cache.check_cacheable(module)
    except autograd_cache.BypassAOTAutogradCache:
        return False
    return True


def _key(module: fx.GraphModule, inputs: Sequence[Any]) -> str:
    """Dynamic sizes count with their first values too, which guide the plan's choices."""
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    uses_cuda = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    gpus = [torch.cuda.current_device()] if uses_cuda else []  # tracing gives "cuda" this number
    gpus += sorted({x.device.index for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda})
    facts = (
        (_package_digest(), torch.__version__, torch.version.git_version, sys.version),
        module.graph.python_code("self").src,
        [extract_tensor_metadata(x) if isinstance(x, torch.Tensor) else (x, hint(x)) for x in (*inputs, *examples)],
        [type(x) for x in inputs],
        [(gpu, torch.cuda.get_device_name(gpu)) for gpu in gpus],
        torch._C._dynamo.guards.GlobalStateGuard().__getstate__(),  # autocast, gradient mode, the default dtype
        (torch._functorch.config.save_config_portable(), torch._inductor.config.unsafe_marked_cacheable_functions),
        # These choose the operators that attention and batch normalization become.
        (_cur_sdpa_kernel_backends(with_priority=True), torch._C._get_math_sdp_allow_fp16_bf16_reduction()),
        (torch.backends.cudnn.enabled, torch.backends.cudnn.deterministic, torch.backends.mkldnn.enabled),
    )
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@functools.cache
def _package_digest() -> bytes:
    sources = sorted(Path(autofuse.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(map(Path.read_bytes, sources))).digest()
