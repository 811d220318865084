"""The computations in array-API style."""

from benchmarks.suite.array_fns import EPS, _rms_scale, _softmax, _standardize, _wide


def _log_softmax(xp, x):
    x = x - x.max(axis=-1, keepdims=True)
    return x - xp.log(xp.exp(x).sum(axis=-1, keepdims=True))


def _norm_gradient(g, normed, rstd, axes):
    return (g - g.mean(axis=axes, keepdims=True) - normed * (g * normed).mean(axis=axes, keepdims=True)) * rstd


def interleaved_glu(x):
    xp, h = _wide(x)
    gate, up = xp.minimum(h[:, ::2], 7), xp.clip(h[:, 1::2], -7, 7)
    return (gate / (1 + xp.exp(-1.702 * gate)) * (up + 1)).astype(x.dtype)


def softmax_backward(dy, y):
    _, g, p = _wide(dy, y)
    return (p * (g - (g * p).sum(axis=-1, keepdims=True))).astype(y.dtype)


def padded_softmax(scores, lengths):
    xp, s = _wide(scores)
    visible = xp.arange(s.shape[-1]) < lengths[:, None, None, None]
    return _softmax(xp, xp.where(visible, s, -xp.inf), -1).astype(scores.dtype)


def embedding_norm(ids, table, positions, weight):
    xp, t, p, w = _wide(table, positions, weight)
    return (_standardize(xp, t[ids] + p, -1) * w).astype(table.dtype)


def batch_norm_backward(dy, x, weight, mean, rstd):
    axes, scale = (0, 2, 3), rstd[:, None, None]
    normed = (x - mean[:, None, None]) * scale
    dx = _norm_gradient(dy, normed, scale * weight[:, None, None], axes)
    return dx, (dy * normed).sum(axis=axes), dy.sum(axis=axes)


def group_norm_backward(dy, x, weight, mean, rstd):
    _, g, h, w = _wide(dy, x, weight)
    grouped = (*mean.shape, -1)
    normed = (h.reshape(grouped) - mean[..., None]) * rstd[..., None]
    dx = _norm_gradient((g * w[:, None, None]).reshape(grouped), normed, rstd[..., None], -1)
    dw = (g * normed.reshape(x.shape)).sum(axis=(0, 2, 3))
    return dx.reshape(x.shape).astype(x.dtype), dw.astype(x.dtype)


def kl_divergence(student, teacher):
    xp, s, t = _wide(student, teacher)
    s, t = _log_softmax(xp, s), _log_softmax(xp, t)
    return (xp.exp(t) * (t - s)).sum(axis=-1)


def column_moments(x):
    d = x - x.mean(axis=0)
    variance = (d * d).mean(axis=0)
    return variance, (d * d * d * d).mean(axis=0) / (variance * variance)


def dequantize_transposed(q, scale):
    _, h, s = _wide(q, scale)
    h = h.reshape(*scale.shape, -1) * s[..., None]
    return h.reshape(q.shape).astype(scale.dtype).T.reshape(-1)


def rms_norm_quantize(x, weight):
    xp, h, w = _wide(x, weight)
    h = h * _rms_scale(xp, h) * w
    scale = xp.abs(h).max(axis=-1, keepdims=True) / 127
    return xp.round(h / scale).astype(xp.int8), scale


def relu_max_pool(x):
    n, c, height, width = x.shape
    pooled = x.reshape(n, c, height // 2, 2, width // 2, 2).max(axis=(3, 5))
    return x.__array_namespace__().maximum(pooled, 0)


def pixel_shuffle(x):
    n, c, height, width = x.shape
    planes = x.reshape(n, c // 4, 2, 2, height, width).transpose(0, 1, 4, 2, 5, 3)
    return planes.reshape(n, c // 4, 2 * height, 2 * width) * 0.5


def cosine_similarity(a, b):
    norms = (a * a).sum(axis=-1) * (b * b).sum(axis=-1)
    return (a * b).sum(axis=-1) / a.__array_namespace__().sqrt(norms)


def silu_backward_with_bias(dy, x, bias):
    xp, g, h, b = _wide(dy, x, bias)
    h = h + b
    sigmoid = 1 / (1 + xp.exp(-h))
    dx = g * sigmoid * (1 + h * (1 - sigmoid))
    return dx.astype(x.dtype), dx.sum(axis=0).astype(x.dtype)


def modulated_norm(x, scale, shift):
    xp, h, s, t = _wide(x, scale, shift)
    return (_standardize(xp, h, -1) * (1 + s[:, None]) + t[:, None]).astype(x.dtype)


def sobel(image):
    xp, h = _wide(image)
    across, down = h[:, :, 2:] - h[:, :, :-2], h[:, 2:] - h[:, :-2]
    gx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    gy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    return xp.sqrt(gx * gx + gy * gy + EPS)


def route_to_expert(logits):
    return logits.argmax(axis=-1), _softmax(logits.__array_namespace__(), logits, -1).max(axis=-1)
