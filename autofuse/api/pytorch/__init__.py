"""autofuse under PyTorch: the `torch.compile` backend, `af.jit` functions inside compiled models, and model tuning."""
