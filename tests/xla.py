"""Converts to StableHLO, and has JAX load and run the result."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
from harness import assert_all_close, tensorkiln
from jax import export
from tensorflow.compiler.tf2xla.python import xla


def run_on_xla(artifact, inputs, like):
    """Puts the artifact into an export of a function whose results have the shapes and types of `like`."""
    with jax.enable_x64():
        stand_in = jax.jit(lambda *_: [jnp.zeros(np.shape(it), np.asarray(it).dtype) for it in like], keep_unused=True)
        program = export.export(stand_in)(*inputs)
        program = dataclasses.replace(program, mlir_module_serialized=artifact.read_bytes())
        return [np.asarray(result) for result in program.call(*inputs)]


def run_with_unknown_sizes(artifact, inputs, like):
    """TensorFlow's XlaCallModule gives a program the sizes of its inputs, and compiles it."""
    types = {"Sout": [np.shape(it) for it in like], "Tout": [it.dtype for it in like]}
    options = {"version": 9, "module": artifact.read_bytes(), "platforms": ["CPU"], **types}
    return tf.function(lambda *inputs: xla.call_module(inputs, **options), jit_compile=True, autograph=False)(*inputs)


def check_on_xla(source, inputs, expected, *flags):
    artifact = source.with_suffix(".mlirbc")
    tensorkiln("convert", source, "--to", "stablehlo", "-o", artifact, *flags)
    assert_all_close(run_on_xla(artifact, inputs, expected), expected)
