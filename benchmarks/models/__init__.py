"""GPT-2, a small Llama and ResNet-50 under the autofuse backend, beside `torch.compile`'s default."""

import pkgutil
from typing import Any

TASKS = [f"{network}_{mode}" for mode in ("training", "inference") for network in ("gpt2", "llama", "resnet50")]


def call(function: str, *arguments: Any) -> Any:
    """Calls a function of `contender.py` by name, so that only its own process imports PyTorch."""
    return pkgutil.resolve_name(f"benchmarks.models.contender:{function}")(*arguments)
