"""Models and kernels of the usual kinds, each with the dimensions of its arguments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def attention(q: Array, k: Array, v: Array) -> Array:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k) / q.shape[-1] ** 0.5
    causal = jnp.tril(jnp.ones(scores.shape[-2:], bool))
    return jnp.einsum("bhqk,bhkd->bhqd", jax.nn.softmax(jnp.where(causal, scores, -1e9)), v)


def attention_gradient(q: Array, k: Array, v: Array) -> Any:
    return jax.grad(lambda *all: jnp.sum(attention(*all) ** 2), (0, 1, 2))(q, k, v)


def normalize(x: Array) -> Array:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def block(x: Array, qkv: Array, up: Array, down: Array) -> Array:
    q, k, v = (normalize(x) @ qkv / 16).reshape(*x.shape[:2], 3, 4, -1).transpose(2, 0, 3, 1, 4)
    x = x + attention(q, k, v).transpose(0, 2, 1, 3).reshape(x.shape)
    return x + jax.nn.gelu(normalize(x) @ up / 16) @ down / 32


def max_pool(x: Array) -> Any:
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")


def max_pool_gradient(x: Array) -> Any:
    return jax.grad(lambda x: jnp.sum(max_pool(x) ** 2))(x)


def average_pool(x: Array) -> Any:
    def total(x: Array) -> Any:
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 1, 1, 1), "SAME")

    return total(x) / total(jnp.ones_like(x))


def convnet(x: Array, first: Array, second: Array, last: Array) -> Array:
    for kernel in first, second:
        x = lax.conv_general_dilated(x, kernel / 8, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = lax.reduce_window(jax.nn.relu(x), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return x.mean((1, 2)) @ last


def recurrence(xs: Array, w: Array) -> Any:
    def step(h: Array, x: Array) -> tuple[Array, Array]:
        h = jnp.tanh(h @ w / 16 + x)
        return h, h

    return lax.scan(step, xs[0], xs)[1]


def prefix_sums(x: Array) -> Any:
    return lax.fori_loop(1, x.shape[0], lambda i, x: x.at[i].add(x[i - 1] / 2), x)


def training_step(x: Array, first: Array, second: Array) -> Any:
    def loss(first: Array, second: Array) -> Array:
        return -jax.nn.log_softmax(jax.nn.relu(x @ first / 32) @ second / 32)[:, 0].mean()

    return [w - 0.1 * g for w, g in zip((first, second), jax.grad(loss, (0, 1))(first, second))]


def bf16_product(a: Array, b: Array) -> Array:
    return jnp.dot(a.astype(jnp.bfloat16), b.astype(jnp.bfloat16), preferred_element_type=jnp.float32)


HEADS = [(2, 4, 256, 64)] * 3
MODELS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "attention": (attention, list(HEADS)),
    "attention_gradient": (attention_gradient, list(HEADS)),
    "transformer_block": (block, [(2, 256, 256), (256, 768), (256, 1024), (1024, 256)]),
    "convnet": (convnet, [(8, 64, 64, 3), (3, 3, 3, 32), (3, 3, 32, 64), (64, 10)]),
    "max_pool": (max_pool, [(8, 64, 64, 32)]),
    "max_pool_gradient": (max_pool_gradient, [(8, 64, 64, 32)]),
    "average_pool": (average_pool, [(2, 32, 32, 32)]),
    "softmax": (jax.nn.softmax, [(2048, 2048)]),
    "scan": (recurrence, [(256, 16, 128), (128, 128)]),
    "update_in_loop": (prefix_sums, [(4096, 64)]),
    "training_step": (training_step, [(256, 784), (784, 1024), (1024, 1000)]),
    "bf16_product": (bf16_product, [(512, 512), (512, 512)]),
}
