"""Traced functions under autograd and `torch.compile`. Only a call that needs either imports this package."""
