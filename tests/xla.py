"""Converts to StableHLO, and has JAX load and run the result."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from harness import assert_all_close, tensorkiln
from jax import export


def run_on_xla(artifact, inputs, like):
    """Puts the artifact into an export of a function whose results have the shapes and types of `like`."""
    with jax.enable_x64():
        stand_in = jax.jit(lambda *_: [jnp.zeros(np.shape(it), np.asarray(it).dtype) for it in like], keep_unused=True)
        program = export.export(stand_in)(*inputs)
        program = dataclasses.replace(program, mlir_module_serialized=artifact.read_bytes())
        return [np.asarray(result) for result in program.call(*inputs)]


def check_on_xla(source, inputs, expected, *flags):
    artifact = source.with_suffix(".mlirbc")
    tensorkiln("convert", source, "--to", "stablehlo", "-o", artifact, *flags)
    assert_all_close(run_on_xla(artifact, inputs, expected), expected)
