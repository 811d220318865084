"""The `cuda_graphs` option, on the CUDA graph trees that PyTorch's own "reduce-overhead" mode uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.cudagraphs import find_input_mutations, get_device_node_mapping, get_stack_traces
from torch._inductor.cudagraph_trees import cudagraphify_impl, get_container
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node

from autofuse.frontend.pytorch.plan import Boxed


class CudaGraphs:
    """Captures the passes of one graph. A backward pass is captured only if its forward pass is."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._forward_device: int | None = None

    def wrapper(self, kind: str, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[[Boxed], Boxed]:
        """Looks at `module` before it is rewritten, and gives what wraps the function that it becomes."""
        devices = list(get_device_node_mapping(module))
        if obstacle := self._obstacle(kind, module, devices):
            self._say(f"no CUDA graph for the {kind} graph: {obstacle}")
            return self._uncaptured
        self._forward_device = devices[0].index
        metadata = torch._guards.TracingContext.get().fw_metadata if kind != "backward" else None
        fixed = metadata.static_input_indices if metadata else range(count_tangents(module))
        facts = {
            "device_index": devices[0].index,
            "is_backward": kind == "backward",
            "is_inference": kind == "inference",
            "stack_traces": get_stack_traces(module),
            "placeholders": tuple(get_placeholder_info(module.graph)),
            "mutated_input_idxs": tuple(find_input_mutations(module.graph)),
        }
        # It records a graph for each value of the integers, and looks at nothing else here.
        kinds: list[Any] = [0 if isinstance(example, int | torch.SymInt) else None for example in examples]
        return lambda run: cudagraphify_impl(run, kinds, list(fixed), **facts)

    def _obstacle(self, kind: str, module: fx.GraphModule, devices: Sequence[torch.device]) -> str | None:
        if kind == "backward" and self._forward_device is None:
            return "its forward pass has none"
        if [device.type for device in devices] != ["cuda"]:
            return f"it runs on {' and '.join(map(str, devices)) or 'no device'}, not on one GPU alone"
        node = get_first_incompatible_cudagraph_node(module)
        return f"{node.target} cannot be captured" if node else None

    def _uncaptured(self, run: Boxed) -> Boxed:
        if (device := self._forward_device) is None:
            return run

        def run_backward(inputs: list[Any]) -> Any:
            """The captured forward pass keeps its outputs until it hears of the backward pass."""
            get_container(device).get_tree_manager().set_to_running_backward()
            return run(inputs)

        return run_backward
