"""The computations as a PyTorch user writes them, with the built-in operator where one exists."""

import torch
import torch.nn.functional as F

from benchmarks.suite.torch_fns import EPS

aten = torch.ops.aten


def interleaved_glu(x):
    gate, up = x[:, ::2].clamp(max=7), x[:, 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


def softmax_backward(dy, y):
    return aten._softmax_backward_data(dy, y, -1, y.dtype)


def padded_softmax(scores, lengths):
    hidden = torch.arange(scores.shape[-1], device=scores.device) >= lengths[:, None, None, None]
    return scores.masked_fill(hidden, -torch.inf).softmax(-1)


def embedding_norm(ids, table, positions, weight):
    return F.layer_norm(F.embedding(ids, table) + positions, weight.shape, weight, None, EPS)


def batch_norm_backward(dy, x, weight, mean, rstd):
    return aten.native_batch_norm_backward(dy, x, weight, None, None, mean, rstd, True, EPS, [True, True, True])


def group_norm_backward(dy, x, weight, mean, rstd):
    n, c, height, width = x.shape
    sizes = (n, c, height * width, mean.shape[1])
    return aten.native_group_norm_backward(dy, x, mean, rstd, weight, *sizes, [True, True, False])[:2]


def kl_divergence(student, teacher):
    s, t = student.float().log_softmax(-1), teacher.float().log_softmax(-1)
    return F.kl_div(s, t, reduction="none", log_target=True).sum(-1)


def column_moments(x):
    variance, mean = torch.var_mean(x, dim=0, correction=0)
    return variance, (x - mean).pow(4).mean(0) / variance.square()


def dequantize_transposed(q, scale):
    return (q.unflatten(1, (scale.shape[1], -1)) * scale[..., None]).flatten(1).T.flatten()


def rms_norm_quantize(x, weight):
    h = F.rms_norm(x.float(), weight.shape, weight.float(), EPS)
    scale = h.abs().amax(-1, keepdim=True) / 127
    return (h / scale).round().to(torch.int8), scale


def relu_max_pool(x):
    return F.max_pool2d(x, 2).relu()


def pixel_shuffle(x):
    return F.pixel_shuffle(x, 2) * 0.5


def cosine_similarity(a, b):
    return F.cosine_similarity(a, b, dim=-1)


def silu_backward_with_bias(dy, x, bias):
    dx = aten.silu_backward(dy, x + bias)
    return dx, dx.sum(0)


def modulated_norm(x, scale, shift):
    return F.layer_norm(x, x.shape[-1:], eps=EPS) * (1 + scale[:, None]) + shift[:, None]


def sobel(image):
    h = image.float()
    across, down = h[:, :, 2:] - h[:, :, :-2], h[:, 2:] - h[:, :-2]
    gx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    gy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return (gx.square() + gy.square() + EPS).sqrt()


def route_to_expert(logits):
    return logits.argmax(-1), logits.softmax(-1).amax(-1)
