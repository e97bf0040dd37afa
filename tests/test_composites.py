"""A `stablehlo.composite` stays one op where the target has a kernel for it, and is inlined everywhere else."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from harness import Converted, values

GPU = "--target", "gpu"


def rms_norm(x, gain, epsilon):
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon) * gain


def attention(queries, keys, values, mask, scale):
    keys, values = (jnp.repeat(x, queries.shape[2] // x.shape[2], 2) for x in (keys, values))
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", queries, keys) * scale + mask)
    return jnp.einsum("bhqk,bkhd->bqhd", weights, values)


def composite(function, name, **attributes):
    return partial(jax.lax.composite(function, name), **attributes)


EPSILON = np.float32(1e-5)
RMS_NORM = composite(rms_norm, "odml.rms_norm", epsilon=EPSILON)
ATTENTION = composite(attention, "odml.scaled_dot_product_attention", scale=np.float32(0.25))
GAIN = values(16, seed=7)
COMPOSITES = {
    "rms_norm": (lambda x: jnp.tanh(RMS_NORM(x, GAIN)), [(1, 5, 16)]),
    "rms_norm_of_rows": (lambda x: jnp.tanh(RMS_NORM(x, GAIN)), [(5, 16)]),
    "attention": (ATTENTION, [(1, 8, 4, 16), (1, 12, 4, 16), (1, 12, 4, 16), (1, 1, 8, 12)]),
    "grouped_attention": (ATTENTION, [(1, 8, 4, 16), (1, 12, 2, 16), (1, 12, 2, 16), (1, 1, 8, 12)]),
    "attention_with_one_key_head": (ATTENTION, [(1, 8, 4, 16), (1, 12, 1, 16), (1, 12, 1, 16), (1, 1, 8, 12)]),
    "attention_of_a_batch": (ATTENTION, [(2, 8, 4, 16), (2, 12, 4, 16), (2, 12, 4, 16), (2, 1, 8, 12)]),
}


def exported(folder, function, shapes):
    """The path, the inputs and the expected outputs."""
    inputs = [values(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    path = folder / "model.mlirbc"
    path.write_bytes(jax.export.export(jax.jit(function))(*inputs).mlir_module_serialized)
    return path, inputs, [np.asarray(function(*inputs))]


@pytest.mark.parametrize("flags", [(), GPU, ("--target", "micro")])
@pytest.mark.parametrize("name", COMPOSITES)
def test_only_the_gpu_keeps_them(name, flags, tmp_path):
    path, inputs, expected = exported(tmp_path, *COMPOSITES[name])
    converted = Converted(path, *flags, "--verify")
    assert converted.ops["STABLEHLO_COMPOSITE"] == (flags == GPU)
    converted.check_by_position(inputs, expected)


@pytest.mark.parametrize(
    "function",
    [
        composite(lambda x, gain, epsilon: rms_norm(x, 1 + gain, epsilon), "odml.rms_norm", epsilon=EPSILON),
        composite(lambda x, gain, epsilon: rms_norm(x, gain, 10 * epsilon), "odml.rms_norm", epsilon=EPSILON),
        composite(rms_norm, "my.rms_norm", epsilon=EPSILON),
    ],
)
def test_one_that_is_not_what_the_kernel_computes_is_inlined(function, tmp_path):
    path, inputs, expected = exported(tmp_path, lambda x: function(x, GAIN), [(1, 5, 16)])
    converted = Converted(path, *GPU)
    assert "STABLEHLO_COMPOSITE" not in converted.ops
    converted.check_by_position(inputs, expected)


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8"])
def test_the_layers_around_one_are_quantized(mode, tmp_path):
    weights = values(16, 64, seed=3) / 4
    path, inputs, expected = exported(tmp_path, lambda x: RMS_NORM(x, GAIN) @ weights, [(1, 5, 16)])
    converted = Converted(path, *GPU, "--quantize", mode, "--verify")
    assert converted.ops["STABLEHLO_COMPOSITE"] == 1
    converted.check_by_position(inputs, expected, atol=0.1)
