"""The models, built from configuration with random weights and no dropout, and the steps that are measured."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
    ResNetConfig,
    ResNetForImageClassification,
)

Inputs = dict[str, torch.Tensor]


def _tokens(model: Any, batch: int, length: int) -> Inputs:
    tokens = torch.randint(model.config.vocab_size, (batch, length))
    return {"input_ids": tokens, "labels": tokens.clone()}


def gpt2(is_tiny: bool) -> tuple[torch.nn.Module, Inputs]:
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "vocab_size": 101, "bos_token_id": 0, "eos_token_id": 0}
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    model = GPT2LMHeadModel(GPT2Config(use_cache=False, **no_dropout, **(sizes if is_tiny else {})))
    model.loss_type = "ForCausalLM"  # or else a warning breaks the graph
    return model, _tokens(model, *((2, 12) if is_tiny else (8, 1024)))


def llama(is_tiny: bool) -> tuple[torch.nn.Module, Inputs]:
    names = "num_hidden_layers hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
    sizes = (2, 32, 48, 4, 2, 96) if is_tiny else (8, 1024, 2816, 16, 4, 32000)
    config = LlamaConfig(use_cache=False, **dict(zip(names.split(), sizes, strict=True)))
    model = LlamaForCausalLM(config)
    return model, _tokens(model, *((2, 12) if is_tiny else (8, 1024)))


def resnet50(is_tiny: bool) -> tuple[torch.nn.Module, Inputs]:
    sizes = {"depths": [2, 1], "hidden_sizes": [16, 32], "embedding_size": 8} if is_tiny else {}
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000, **sizes))
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # fresh ones do nothing in inference, and make training chaotic
            with torch.no_grad():
                module.weight.uniform_(0.5, 1.5).mul_(0.2 if name.endswith("layer.2.normalization") else 1)
                module.bias.normal_(0, 0.1)
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.5, 1.5)
    batch, side = (4, 24) if is_tiny else (64, 224)
    images = torch.randn(batch, 3, side, side).contiguous(memory_format=torch.channels_last)
    return model.to(memory_format=torch.channels_last), {"pixel_values": images, "labels": torch.randint(1000, [batch])}


NETWORKS = {"gpt2": gpt2, "llama": llama, "resnet50": resnet50}


@dataclass(frozen=True)
class Task:
    """A model and its inputs. With `autocast`, that is the dtype of the forward pass."""

    model: torch.nn.Module
    inputs: Inputs
    autocast: torch.dtype | None

    def step(self, forward: Callable[..., Any]) -> torch.Tensor:
        """The logits of `forward`, the model or a compiled form of it. Training also sets the gradients."""
        device, is_training = next(self.model.parameters()).device.type, self.model.training
        if is_training:
            self.model.zero_grad()
        with torch.set_grad_enabled(is_training), torch.autocast(device, self.autocast, bool(self.autocast)):
            output = forward(**self.inputs)
        if is_training:
            output.loss.backward()
        return output.logits.detach()

    def in_dtype(self, dtype: torch.dtype) -> "Task":
        inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in self.inputs.items()}
        return Task(copy.deepcopy(self.model).to(dtype), inputs, None)

    def results(self, forward: Callable[..., Any]) -> dict[str, torch.Tensor]:
        """The logits and the gradients of one step."""
        logits = self.step(forward)
        return {"logits": logits} | {name: p.grad for name, p in self.model.named_parameters() if p.grad is not None}


def build(name: str, device: str, *, is_tiny: bool = False, narrow: torch.dtype | None = torch.bfloat16) -> Task:
    """Training keeps float32 weights and autocasts to `narrow`. Inference has its weights in `narrow`."""
    network, mode = name.split("_")
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs = NETWORKS[network](is_tiny)
    if mode == "training":
        return Task(model.train(), inputs, narrow)
    del inputs["labels"]
    inputs = {key: x.to(narrow) if x.is_floating_point() else x for key, x in inputs.items()}
    return Task(model.eval().to(narrow), inputs, None)
