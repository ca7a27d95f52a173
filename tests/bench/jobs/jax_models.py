"""jax_models.py JOB DEVICE SIZE: runs three training steps of a Flax transformer, or many small functions."""

import json
import sys
import time

CANNOT_RUN = 77

try:
    import jax
    import jax.numpy as jnp
    import numpy as np

    if sys.argv[1] == "transformer":
        import flax.linen as nn
        import optax
except ImportError as error:
    print(f"{error.name} is not installed")
    sys.exit(CANNOT_RUN)


def transformer(size):
    layers, width, words, length = {
        "tiny": (1, 64, 256, 16),
        "small": (4, 256, 4096, 64),
        "full": (6, 768, 32768, 256),
    }[size]

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            x = nn.Embed(words, width)(tokens) + nn.Embed(length, width)(jnp.arange(length))
            mask = nn.make_causal_mask(tokens)
            for _ in range(layers):
                x += nn.MultiHeadDotProductAttention(width // 64)(nn.LayerNorm()(x), mask=mask)
                x += nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(nn.LayerNorm()(x))))
            return nn.Dense(words)(nn.LayerNorm()(x))

    model, optimizer = Transformer(), optax.adamw(1e-3)
    tokens = np.random.default_rng(0).integers(words, size=(2, length), dtype=np.int32)

    def loss_of(weights):
        logits = model.apply(weights, tokens)
        return optax.softmax_cross_entropy_with_integer_labels(logits, np.roll(tokens, -1)).mean()

    @jax.jit
    def step(weights, state):
        loss, gradients = jax.value_and_grad(loss_of)(weights)
        updates, state = optimizer.update(gradients, state, weights)
        norm = jnp.sqrt(sum(jnp.sum(each**2) for each in jax.tree.leaves(gradients)))
        return optax.apply_updates(weights, updates), state, loss, norm

    weights = jax.jit(model.init)(jax.random.key(0), tokens)
    state, values = optimizer.init(weights), []
    for _ in range(3):
        weights, state, *results = step(weights, state)
        values += map(float, results)
    return values


def small_functions(size):
    """Works as a notebook does, where each operation is compiled for each shape."""
    values = []
    for rows in range(4, {"tiny": 6, "small": 16, "full": 32}[size]):
        x = jnp.linspace(0.5, 2, rows * 8).reshape(rows, 8)
        scores = jax.nn.softmax(x @ x.T / 8)
        results = [jnp.cumsum(jnp.sort(scores), 1), jnp.log(x).var(0), jax.grad(jnp.linalg.norm)(x)]
        values += (float(each.sum()) for each in results)
    return values


def main(name, device, size):
    jax.config.update("jax_platforms", device)
    try:
        jax.devices()
    except (RuntimeError, AssertionError):
        print("JAX has no GPU")
        sys.exit(CANNOT_RUN)
    start = time.perf_counter()
    values = {"transformer": transformer, "small": small_functions}[name](size)
    print(json.dumps({"seconds": time.perf_counter() - start, "values": values}))


if __name__ == "__main__":
    main(*sys.argv[1:])
