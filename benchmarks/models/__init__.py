"""GPT-2, a small Llama and ResNet-50 under the autofuse backend, beside `torch.compile`'s default."""
