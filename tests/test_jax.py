"""JAX exports: converted and run on LiteRT, run on the interpreter, and written back for JAX."""

import collections
import dataclasses
import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
from graphs import check_saved_model, save
from harness import Converted, RefusedError, assert_all_close, run, tensorkiln, values
from jax import export, lax
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import hlo
from jax.experimental import jax2tf
from jax.scipy import special

CUBE, IMAGE = (2, 3, 8), (2, 9, 8, 4)


MESH = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))


def layer(module, shape=IMAGE):
    """A Flax layer with random weights, as a case."""
    sizes = jax.eval_shape(module.init, jax.random.key(0), values(*shape))
    return lambda x: module.apply(jax.tree.map(lambda leaf: values(*leaf.shape), sizes), x), shape


def conv(taps, strides, padding, numbers=("NHWC", "HWIO", "NHWC"), **options):
    return lambda x: lax.conv_general_dilated(x, values(*taps), strides, padding, dimension_numbers=numbers, **options)


def window(function, initial, *arguments, **options):
    return lambda x: lax.reduce_window(x, initial, function, *arguments, **options)


def swapping_loop(x):
    def body(state):
        count, a, b, _, _ = state
        return count + 1, b, a + x, jnp.ones_like(x), a

    return lax.while_loop(lambda state: state[0] < 3, body, (0, x, -x, x, x))[1:]


def nested_loops(x):
    def outer(i, y):
        return lax.fori_loop(0, i + 1, lambda j, z: lax.cond(j % 2 == 0, jnp.sin, lambda z: z + x * i, z), y)

    return lax.fori_loop(0, 3, outer, x)


def switches(x):
    branches = [jnp.sin, lambda y: y, lambda y: y * x, jnp.zeros_like]
    return [lax.switch(jnp.argmax(x[0, 0] * 0) + index, branches, x) for index in range(-1, 5)]


def hashed(x):
    bits = lax.bitcast_convert_type(x, jnp.uint32)
    mixed = (bits ^ (bits >> 15)) * jnp.uint32(0x85EBCA6B) | (bits << 3) & 0xFF0
    return (
        lax.bitcast_convert_type(mixed, jnp.int32),
        mixed > np.uint32(2**31),
        lax.population_count(bits).astype(jnp.int32),
    )


def positions(x):
    return jnp.argmax(x, -1)


ON_CUBES = {
    **{f.__name__: f for f in (nn.softmax, nn.log_softmax, nn.sigmoid, nn.silu, nn.softplus, nn.elu)},
    **{f.__name__: f for f in (jnp.tan, jnp.arctan, jnp.sinh, jnp.arcsinh, jnp.cbrt, jnp.expm1, jnp.round)},
    **{f.__name__: f for f in (special.erf, special.erfc, jnp.sort, jnp.argsort, jnp.argmin, jnp.tril, jnp.flip)},
    **{f.__name__: f for f in (swapping_loop, nested_loops, switches, hashed)},
    "hard_swish": nn.hard_swish,
    "sharded": lambda x: lax.with_sharding_constraint(x + 1, jax.NamedSharding(MESH, jax.P("rows"))) * 2,
    "gelu": lambda x: [nn.gelu(x), nn.gelu(x, approximate=False)],
    "random": lambda x: x + jax.random.normal(jax.random.key(positions(x)[0, 0]), x.shape),
    "repeated_results": lambda x: lax.cond(x[0, 0, 0] < 9, lambda: [jnp.sin(x)] * 2 + [x], lambda: [x, -x, x]),
    "gamma": lambda x: [special.gammaln(x), special.digamma(jnp.abs(x) + 0.1)],
    "erf_inv": lambda x: special.erfinv(jnp.tanh(x) * 0.99),
    "softmax_of_columns": lambda x: nn.softmax(x, 1),
    "cumulative": lambda x: [jnp.cumsum(x, 1), lax.cumsum(x, 2, reverse=True), lax.cummax(x, 2), jnp.cumprod(x, 1)],
    "top_k": lambda x: lax.top_k(x, 3),
    "approximate_top_k": lambda x: lax.approx_max_k(x, 2),
    "take": lambda x: jnp.take_along_axis(x, positions(x)[..., None], -1),
    "index_pairs": lambda x: x[:, positions(x)[0] % 3, positions(x)[1]],
    "scatter": lambda x: [
        x.at[:, :, positions(x)[0]].add(1.5),
        x.at[:, 1, ::2].set(0),
        x.at[1, :, positions(x)].max(0),
    ],
    "dynamic_slices": lambda x: lax.dynamic_update_slice(
        x, lax.dynamic_slice(x, (0, 1, positions(x)[0, 0]), (2, 1, 3)), (0, 2, positions(x)[0, 1])
    ),
    "interior_padding": lambda x: lax.pad(x, 2.0, [(0, 0, 0), (1, -1, 1), (-2, 3, 2)]),
    "attention": lambda x: nn.softmax(jnp.einsum("bqd,bkd->bqk", x, x)) @ x,
    "scan": lambda x: lax.scan(lambda carry, row: (jnp.tanh(carry + row), carry * 2), x[0, 0], x[1]),
    "narrow_integers": lambda x: ((x * 40).astype(jnp.int8) * 3 // 2).astype(jnp.int16) - 5,
    "integer_division": lambda x: jnp.divmod((x * 9).astype(jnp.int32), -4),
    "half_inside": lambda x: jnp.maximum(x.astype(jnp.float16), 0.5).astype(jnp.float32),
}
CASES = {
    **{name: (function, CUBE) for name, function in ON_CUBES.items()},
    "conv": layer(nn.Conv(5, (3, 2), (2, 1))),
    "conv_grouped": layer(nn.Conv(6, (3, 3), feature_group_count=2, kernel_dilation=2)),
    "conv_depthwise": layer(nn.Conv(8, (3, 3), feature_group_count=4, padding="CIRCULAR")),
    "conv_1d": layer(nn.Conv(5, (2,), padding="CAUSAL"), CUBE),
    "conv_3d": layer(nn.Conv(3, (2, 3, 2), (1, 2, 1)), (2, 4, 5, 3, 2)),
    "conv_transposed": layer(nn.ConvTranspose(3, (3, 4), (2, 2))),
    "conv_transposed_valid": layer(nn.ConvTranspose(3, (2, 3), (3, 2), "VALID")),
    "conv_nchw": (conv((3, 9, 2, 2), (1, 1), [(1, 0), (-1, 2)], ("NCHW", "OIHW", "NCHW")), IMAGE),
    "conv_dilated_twice": (conv((2, 2, 4, 3), (2, 1), [(1, 1)] * 2, lhs_dilation=(2, 3), rhs_dilation=(2, 1)), IMAGE),
    "conv_batch_groups": (conv((2, 2, 4, 6), (1, 1), "VALID", batch_group_count=2), IMAGE),
    "max_pool": (lambda x: nn.max_pool(x, (3, 2), (2, 2), "SAME"), IMAGE),
    "average_pool": (lambda x: nn.avg_pool(x, (3, 3), (2, 1), "SAME", count_include_pad=False), IMAGE),
    "min_pool_nchw": (window(lax.min, np.inf, (1, 1, 2, 2), (1, 1, 2, 1), "VALID"), IMAGE),
    "dilated_window": (window(lax.add, 0.0, (1, 2, 3, 1), (1,) * 4, "SAME", window_dilation=(1, 3, 2, 1)), IMAGE),
    "layer_norm": layer(nn.LayerNorm()),
    "resize": (lambda x: jax.image.resize(x, (2, 13, 5, 4), "bilinear"), IMAGE),
}


def exported(folder, function, *specs, **options):
    program = export.export(jax.jit(function), **options)(*specs)
    (folder / "model.mlirbc").write_bytes(program.mlir_module_serialized)
    return folder / "model.mlirbc", program


def results(function, *inputs):
    return [np.asarray(leaf) for leaf in jax.tree.leaves(jax.jit(function)(*inputs))]


def run_in_jax(program, artifact, *inputs):
    return jax.tree.leaves(dataclasses.replace(program, mlir_module_serialized=artifact.read_bytes()).call(*inputs))


@pytest.mark.parametrize("name", CASES)
def test_exports_convert_run_and_return_to_jax(name, tmp_path):
    function, shape = CASES[name]
    x = values(*shape)
    (path, program), wanted = exported(tmp_path, function, x), results(function, x)
    Converted(path).check_by_position([x], wanted)
    assert_all_close(run(tmp_path, path, x).values(), wanted)
    tensorkiln("convert", path, "--to", "stablehlo", "-o", tmp_path / "text.mlir")
    tensorkiln("convert", tmp_path / "text.mlir", "--to", "stablehlo", "-o", tmp_path / "back.mlirbc")
    assert_all_close(run_in_jax(program, tmp_path / "back.mlirbc", x), wanted)


@pytest.mark.parametrize(
    "name, ops",
    [
        ("softmax", {"SOFTMAX": 1}),
        ("log_softmax", {"LOG_SOFTMAX": 1}),
        ("sigmoid", {"LOGISTIC": 1}),
        ("hard_swish", {"HARD_SWISH": 1}),
        ("gelu", {"GELU": 2}),
        ("conv", {"CONV_2D": 1}),
        ("conv_transposed", {"TRANSPOSE_CONV": 1}),
        ("max_pool", {"MAX_POOL_2D": 1}),
    ],
)
def test_expansions_are_recovered(name, ops, tmp_path):
    function, shape = CASES[name]
    assert Converted(exported(tmp_path, function, values(*shape))[0]).ops == ops


SYMBOLIC = {
    "attention": ON_CUBES["attention"],
    "mean": lambda x: x - x.mean(1, keepdims=True),
    "flatten": lambda x: x.reshape(-1, 4) @ values(4, 3),
    "causal_mask": lambda x: jnp.tril(jnp.ones((x.shape[1],) * 2)) @ x + jnp.arange(x.shape[1])[:, None],
    "shift": lambda x: jnp.pad(x[:, :-1], [(0, 0), (1, 0), (0, 0)]) + x[:, -1:],
    "concatenate": lambda x: jnp.concatenate([x, x[:, ::-1]], 1),
    "conv": layer(nn.Conv(5, (3,)), CUBE)[0],
    "argmax": lambda x: jnp.argmax(x, 1),
    "top_k": lambda x: lax.top_k(x, 2),
    "cumsum": lambda x: jnp.cumsum(x, 2),
    "scan": lambda x: lax.scan(lambda carry, row: (carry + row, carry), x[0], x),
}


def symbolic(sizes="b, t + 2, 8"):
    return jax.ShapeDtypeStruct(export.symbolic_shape(sizes), np.float32)


@pytest.mark.parametrize("name", SYMBOLIC)
def test_symbolic_sizes_stay_open_or_are_fixed(name, tmp_path):
    function = SYMBOLIC[name]
    path, _ = exported(tmp_path, function, symbolic())
    converted = Converted(path)
    for x in (values(*CUBE), values(1, 6, 8)):
        converted.check_by_position([x], results(function, x))
        assert_all_close(run(tmp_path, path, x).values(), results(function, x))
    fixed = Converted(path, "--input-shape", "0=1,6,8")
    fixed.check_by_position([x], results(function, x))
    assert "SHAPE" not in fixed.ops


def test_inputs_have_jaxs_names(tmp_path):
    path, _ = exported(tmp_path, lambda image, gain: image * gain, values(3), values())
    Converted(path).check_signature([({"gain": values(), "image": values(3)}, {"output_0": values(3) * values()})])


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: {"a": -x, "b": [x + 1, x + 2]}, ["a", "b.0", "b.1"]),
        (lambda x: collections.namedtuple("Pair", "low high")(x - 1, x + 1), ["low", "high"]),
        (lambda x: (-x, {"a": x + 1}), ["output_0", "output_1"]),
        (lambda x: {"a": {"b": -x}, "a.b": x + 1}, ["output_0", "output_1"]),
    ],
)
def test_outputs_have_the_keys_of_the_result(tmp_path, function, names):
    path = tmp_path / "model.mlirbc"
    path.write_bytes(jax.export.export(jax.jit(function))(symbolic("b, 3")).mlir_module_serialized)
    expected = dict(zip(names, jax.tree.leaves(function(values(2, 3))), strict=True))
    Converted(path, "--verify").check_signature([({"x": values(2, 3)}, expected)])


def test_input_shape_keeps_jaxs_constraints(tmp_path):
    path, _ = exported(tmp_path, lambda image: image.reshape(2, -1), symbolic("2 * b, 3"))
    Converted(path, "--input-shape", "image=4,3").check_by_position([values(4, 3)], [values(4, 3).reshape(2, 6)])
    with pytest.raises(RefusedError, match=r'no input \'picture\'; the inputs are \["image"\]'):
        Converted(path, "--input-shape", "picture=4,3")
    with pytest.raises(RefusedError, match="remainder"):
        Converted(path, "--input-shape", "image=5,3")


@pytest.mark.parametrize("polymorphic, platforms", [(None, ["cpu"]), (["b, ..."], ["tpu", "cpu"])])
def test_xla_call_module_is_inlined(polymorphic, platforms, tmp_path):
    function = jax2tf.convert(
        CASES["conv"][0], polymorphic_shapes=polymorphic, native_serialization_platforms=platforms
    )
    spec = tf.TensorSpec([None if polymorphic else 2, *IMAGE[1:]], name="x")
    path = save(tmp_path, lambda x: tf.nn.relu(function(x + 1)), [spec])
    converted = check_saved_model(
        path, [{"x": values(batch, *IMAGE[1:])} for batch in ([2, 3] if polymorphic else [2])]
    )
    assert converted.ops["CONV_2D"] == 1


def mixture(x):
    return [CASES[name][0](x) for name in ("scatter", "index_pairs", "attention", "scan", "sort", "tan", "cumulative")]


@pytest.mark.parametrize(
    "version", ["0.9.0", "0.15.0", "0.19.0", "1.0.0", "1.1.0", "1.6.0", "1.9.0", "1.13.0", "1.17.0"]
)
def test_artifacts_of_each_version_go_both_ways(version, tmp_path):
    def function(x):
        return [CASES[name][0](x) for name in ("dynamic_slices", "attention", "scan", "sort", "cumulative", "silu")]

    x = values(*CUBE)
    (path, program), wanted = exported(tmp_path, function, x), results(function, x)
    tensorkiln("convert", path, "--to", "stablehlo", "--stablehlo-version", version, "-o", tmp_path / "ours.mlirbc")
    assert f"StableHLO_v{version}".encode() in (tmp_path / "ours.mlirbc").read_bytes()[:40]
    assert_all_close(run_in_jax(program, tmp_path / "ours.mlirbc", x), wanted)
    (tmp_path / "theirs.mlirbc").write_bytes(hlo.serialize_portable_artifact_str(program.mlir_module(), version))
    assert_all_close(run(tmp_path, tmp_path / "theirs.mlirbc", x).values(), wanted)


def test_an_old_version_refuses_what_it_lacks(tmp_path):
    path, _ = exported(tmp_path, jnp.tan, values(3))
    with pytest.raises(RefusedError, match=r"tan.*1\.4\.0"):
        tensorkiln("convert", path, "--to", "stablehlo", "--stablehlo-version", "1.0.0", "-o", tmp_path / "old.mlirbc")
    assert not (tmp_path / "old.mlirbc").exists()


def test_plain_bytecode_goes_both_ways(tmp_path):
    x = values(*CUBE)
    with mlir.make_ir_context():
        module = ir.Module.parse(jax.jit(mixture).lower(x).as_text())
        with open(tmp_path / "theirs.mlirbc", "wb") as file:
            module.operation.write_bytecode(file)
        assert_all_close(run(tmp_path, tmp_path / "theirs.mlirbc", x).values(), results(mixture, x))
        tensorkiln("opt", tmp_path / "theirs.mlirbc", "--emit-bytecode", "-o", tmp_path / "ours.mlirbc")
        assert str(ir.Module.parse((tmp_path / "ours.mlirbc").read_bytes())) == str(module)


def test_resources_are_read_from_text_and_bytecode(tmp_path):
    weights, ty = values(4), "tensor<4xf32>"
    text = f"""func.func @main() -> {ty} {{
      %w = stablehlo.constant dense_resource<w> : {ty}
      return %w : {ty}
    }}
    {{-# dialect_resources: {{ builtin: {{ w: "0x04000000{weights.tobytes().hex()}" }} }} #-}}"""
    (tmp_path / "w.mlir").write_text(text)
    with mlir.make_ir_context(), open(tmp_path / "w.mlirbc", "wb") as file:
        ir.Module.parse(text).operation.write_bytecode(file)
    for name in ("w.mlir", "w.mlirbc"):
        assert_all_close(run(tmp_path, tmp_path / name).values(), [weights])


def test_what_litert_lacks_is_refused_with_its_source_line(tmp_path):
    def function(x):
        return jnp.linalg.eigvalsh(x)

    path, _ = exported(tmp_path, function, values(3, 3))
    with pytest.raises(RefusedError, match=re.escape(f"test_jax.py:{function.__code__.co_firstlineno + 1}")):
        Converted(path)
    assert not path.with_suffix(".tflite").exists()


def test_damaged_and_future_artifacts_are_named(tmp_path):
    path, _ = exported(tmp_path, jnp.sin, values(3))
    whole = path.read_bytes()
    path.write_bytes(whole[:-20])
    with pytest.raises(RefusedError, match="corrupt"):
        Converted(path)
    path.write_bytes(re.sub(rb"StableHLO_v1", b"StableHLO_v7", whole, count=1))
    with pytest.raises(RefusedError, match="newer"):
        Converted(path)


def test_a_tied_embedding_is_stored_once(tmp_path):
    table = values(300, 32)

    def logits(ids):
        return (jnp.tanh(jnp.asarray(table)[ids]) * values(32) + 0.5) @ jnp.asarray(table).T

    exported = export.export(jax.jit(logits))(np.int32([1, 7]))
    (tmp_path / "tied.mlirbc").write_bytes(exported.mlir_module_serialized)
    assert len(Converted(tmp_path / "tied.mlirbc").content) < 1.2 * table.nbytes
