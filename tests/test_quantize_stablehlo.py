"""Quantized StableHLO, on our interpreter, and on XLA after StableHLO's own lowering to integer arithmetic."""

import json
import re

import jax
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import test_jax
from harness import Converted, RefusedError, run, tensorkiln, values
from jax import lax
from jax._src import config
from jax._src.interpreters import mlir
from jaxlib.mlir import passmanager
from jaxlib.mlir.dialects import stablehlo
from networks import export_layers
from quantized import calibration, decibels
from test_quantize import LEAST, NETWORKS, expected
from xla import run_on_xla

BATCH = 4
MODES = ["float16", "weight-int8", "weight-int4", "weight-int4 --block-size 32", "int8"]
TO_MATH = "func.func(stablehlo-legalize-quant-to-math,chlo-legalize-to-stablehlo)"

stablehlo.register_stablehlo_passes()


class Quantized:
    def __init__(self, source, mode, *flags, **samples):
        calibrating = ["--calibration", calibration(source.parent, **samples)] if samples else []
        self.path = source.parent / "quantized.mlirbc"
        quantizing = ["--quantize", *mode.split()] if mode else []
        self.summary = tensorkiln(
            "convert", source, "--to", "stablehlo", "-o", self.path, *quantizing, *calibrating, *flags
        )
        self.content = self.path.read_bytes()
        with mlir.make_ir_context() as context:
            module = stablehlo.deserialize_portable_artifact(context, self.content)
            module.operation.verify()
            self.text = module.operation.get_asm(large_elements_limit=8)

    def on_xla(self, x, like):
        passes, lowered = [TO_MATH], self.path.with_name("lowered.mlirbc")
        if "tensor<?" in self.text:
            argument = f"tensor<{'x'.join(map(str, x.shape))}xf32>"
            refining = [f"stablehlo-refine-arguments{{types={argument}}}", "stablehlo-refine-shapes"]
            passes = [*refining, "func.func(stablehlo-canonicalize-dynamism)", *passes]
        with mlir.make_ir_context() as context:
            module = stablehlo.deserialize_portable_artifact(context, self.content)
            passmanager.PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
            lowered.write_bytes(stablehlo.serialize_portable_artifact(module, "1.10.0"))
        return run_on_xla(lowered, [x], like)

    def products(self):
        """The element types of the operands and the result of each product."""
        lines = (it for it in self.text.splitlines() if re.search(r"stablehlo\.(convolution|dot_general)", it))
        return [tuple(re.findall(r"x(?:!quant.uniform<)?([if]\d+)[:<>]", it.split(" : (")[-1])) for it in lines]

    def interpreted(self, x):
        return list(run(self.path.parent, self.path, x).values())

    def least_decibels(self, x, wanted):
        return min(decibels(it, wanted) for it in (self.interpreted(x), self.on_xla(x, wanted)))


def exported(folder, function, shape):
    return test_jax.exported(folder, function, jax.ShapeDtypeStruct(shape, np.float32))[0]


@pytest.fixture(scope="module", params=NETWORKS)
def model(request, tmp_path_factory):
    body, shape = NETWORKS[request.param]
    keras.utils.set_random_seed(0)
    path, unseen = export_layers(tmp_path_factory.mktemp("model"), keras, shape, body), values(BATCH, *shape, seed=1)
    return path, values(16, BATCH, *shape), unseen, expected(path, x=unseen[None])


def fixed(x):
    return "--input-shape", "x=" + ",".join(map(str, x.shape))


@pytest.mark.parametrize("mode", MODES)
def test_each_mode_is_accurate_and_smaller(model, mode):
    path, samples, unseen, wanted = model
    floats = Quantized(path, None, *fixed(unseen))
    quantized = Quantized(path, mode, *fixed(unseen), **({"x": samples} if mode == "int8" else {}))
    assert quantized.least_decibels(unseen, wanted) >= LEAST[mode.split()[0]]
    assert len(quantized.content) < len(floats.content)
    if mode == "int8":
        assert set(quantized.products()) == {("i8", "i8", "i32")}


@pytest.mark.parametrize("model", ["convnet", "transformer"], indirect=True)
def test_a_batch_of_unknown_size(model):
    path, samples, unseen, wanted = model
    quantized = Quantized(path, "int8", x=samples)
    assert "tensor<?x" in quantized.text
    shapes = re.findall(r"stablehlo.constant .* : tensor<((?:\d+x)*)f32>", quantized.text)
    assert max(np.prod(np.int64(it.split("x")[:-1])) for it in shapes) <= 36, "weights are left in floats"
    assert quantized.least_decibels(unseen, wanted) >= LEAST["int8"]


def conv(x, taps, layouts=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(
        x,
        values(*taps) / 4,
        (1,) * (x.ndim - 2),
        [(1, 1)] * (x.ndim - 2),
        dimension_numbers=layouts,
        **options,
    )


def batch_norm(x, shape):
    mean, variance, offset = (values(*shape, seed=seed) for seed in range(3))
    return (x - mean) / np.sqrt(variance**2 + 0.5) + offset


def residual(x):
    x = jax.nn.relu6(batch_norm(conv(x, (3, 3, 4, 8)), (8,)))
    x = jax.nn.relu(x + conv(x, (3, 3, 1, 8), feature_group_count=8))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return conv(jnp.pad(x, ((0, 0), (1, 0), (0, 1), (0, 0))), (1, 1, 4, 6), feature_group_count=2)


def channels_first(x):
    layouts = ("NCHW", "OIHW", "NCHW")
    return conv(jax.nn.relu(batch_norm(conv(x, (8, 6, 3, 3), layouts), (8, 1, 1))), (5, 8, 3, 3), layouts)


def dense(x):
    return jax.nn.relu(x @ values(64, 48) + values(48)) @ values(48, 32)


IMAGE = (2, 6, 6, 4)
# Each has the ops that must be left once its layers have taken in what they can.
PROGRAMS = {
    "residual": (residual, IMAGE, {"maximum": 2, "multiply": 0, "divide": 0, "uniform_dequantize": 1}),
    "channels first": (channels_first, IMAGE, {"transpose": 2, "maximum": 0, "divide": 0}),
    "one axis": (lambda x: conv(x, (3, 4, 5), ("NWC", "WIO", "NWC")), (2, 9, 4), {}),
    "transposed": (lambda x: conv(x, (3, 3, 4, 5), lhs_dilation=(2, 2)) + values(5), IMAGE, {}),
    "weights on the left": (lambda x: values(5, 6) @ x + values(5, 1), (6, 3), {"add": 1}),
    "several axes": (lambda x: jnp.einsum("bhwc,cdhe->bwde", x, values(4, 3, 6, 2)), IMAGE, {}),
    "repeated weights": (lambda x: jnp.broadcast_to(values(5, 6), (2, 6, 5, 6)) @ x + values(5, 1), IMAGE, {"add": 1}),
    "weights per batch": (lambda x: x @ values(2, 6, 4, 5), IMAGE, {}),
    "bias along rows": (lambda x: x @ values(6, 6) * values(6, 1), (6, 6), {"multiply": 1}),
    "scale after relu": (lambda x: jax.nn.relu(x @ values(6, 5)) * values(5), (3, 6), {"multiply": 1}),
    "bounds away from 0": (lambda x: jnp.maximum(x @ values(6, 5), 1.0), (3, 6), {"maximum": 1}),
    "shared sums": (lambda x: (lambda y: jax.nn.relu(y) - y / 2)(x @ values(6, 5)), (3, 6), {"maximum": 1}),
    "subtracted from a constant": (lambda x: values(5) - x @ values(6, 5), (3, 6), {"subtract": 1}),
    "loop": (lambda x: lax.fori_loop(0, 3, lambda _, y: jnp.tanh(y @ values(6, 6) / 3), x), (3, 6), {"while": 1}),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_layers_of_each_form(name, tmp_path):
    function, shape, left = PROGRAMS[name]
    unseen = values(*shape, seed=1)
    quantized = Quantized(exported(tmp_path, function, shape), "int8", x=values(48, *shape))
    assert quantized.least_decibels(unseen, [function(unseen)]) >= 25
    assert set(quantized.products()) == {("i8", "i8", "i32")}
    assert {op: len(re.findall(rf"= stablehlo\.{op}\b", quantized.text)) for op in left} == left


def between_layers(function):
    def dense(x, seed):
        return x @ values(x.shape[-1], x.shape[-1], seed=seed) / 3 if x.dtype == np.float32 and x.ndim else x

    return lambda x: [dense(it, 1) for it in jax.tree.leaves(function(dense(x, 0)))]


# One step in an input can change these results by any amount, so they only have to run.
ERRATIC = {"hashed", "tan"}


@pytest.mark.parametrize("name", test_jax.CASES)
def test_each_op_between_two_layers(name, tmp_path):
    function, shape = test_jax.CASES[name]
    function, samples = between_layers(function), values(16, *shape)
    # On some samples, rounding moves an index.
    anyway = ["--min-snr", "off"] if name in {*ERRATIC, "index_pairs"} else []
    quantized = Quantized(exported(tmp_path, function, shape), "int8", *anyway, x=samples)
    found = quantized.least_decibels(samples[0], test_jax.results(function, samples[0]))
    assert found >= 20 or name in ERRATIC


@pytest.mark.parametrize("name", sorted(test_jax.SYMBOLIC.keys() - {"argmax", "top_k"}))
def test_symbolic_sizes_between_two_layers(name, tmp_path):
    function, samples = between_layers(test_jax.SYMBOLIC[name]), values(16, 2, 5, 8)
    quantized = Quantized(test_jax.exported(tmp_path, function, test_jax.symbolic())[0], "int8", x=samples)
    assert decibels(quantized.interpreted(samples[0]), test_jax.results(function, samples[0])) >= 20


@pytest.mark.parametrize("mode", MODES)
def test_a_table_shrinks(mode, tmp_path):
    table, x = values(200, 64), np.abs(values(5)) * 50
    # The test runner's stack would count towards the size.
    with config.include_full_tracebacks_in_locations(False):
        source = exported(tmp_path, lambda x: jnp.asarray(table)[x.astype(np.int32)], x.shape)
    quantized = Quantized(source, mode, x=x)
    assert quantized.least_decibels(x, [table[x.astype(int)]]) >= LEAST[mode.split()[0]]
    assert len(quantized.content) < table.nbytes * {"float16": 0.6}.get(mode, 0.4)


@pytest.fixture
def small(tmp_path):
    return exported(tmp_path, dense, (4, 64)), values(32, 4, 64), values(4, 64, seed=1)


@pytest.mark.parametrize("io_type", ["int8", "uint8", "int16"])
def test_inputs_and_outputs_in_integers(small, io_type):
    source, samples, x = small
    quantized = Quantized(source, "int8", "--io-type", io_type, x=samples)
    (scale, zero), (out_scale, out_zero) = np.float64(re.findall(r"scale (\S+), zero point (\S+)", quantized.summary))
    stored = np.clip(np.round(x / scale) + zero, np.iinfo(io_type).min, np.iinfo(io_type).max).astype(io_type)
    (ours,) = quantized.interpreted(stored)
    for found in (ours, *quantized.on_xla(stored, [ours])):
        assert found.dtype == io_type
        assert decibels([(found - out_zero) * out_scale], [dense(x)]) > 28


def test_saved_statistics_and_recipes_give_the_same_program(small, tmp_path):
    source, samples, _ = small
    saved = {"statistics": tmp_path / "statistics.json", "recipe": tmp_path / "recipe.json"}
    first = Quantized(source, "int8", *(f"--save-{kind}={path}" for kind, path in saved.items()), x=samples)
    assert Quantized(source, None, *(f"--{kind}={path}" for kind, path in saved.items())).content == first.content


def test_a_report_names_the_layers_that_a_recipe_picks(small, tmp_path):
    source, samples, _ = small
    report = Quantized(source, "int8", "--report", tmp_path / "page.html", x=samples).summary
    first, _ = re.findall(r"^fully_connected +int8 .* (\S+)$", report, re.MULTILINE)
    assert "fully_connected" in (tmp_path / "page.html").read_text()
    rule = {"regex": re.escape(first + ";") + "$", "operation": "FULLY_CONNECTED", "algorithm_key": "no_quantize"}
    (tmp_path / "recipe.json").write_text(json.dumps([rule]))
    quantized = Quantized(source, "int8", "--recipe", tmp_path / "recipe.json", x=samples)
    assert quantized.products() == [("f32", "f32", "f32"), ("i8", "i8", "i32")]


def test_a_least_ratio_is_met_with_floats(small):
    source, samples, x = small
    reached = Quantized(source, "int8", x=samples).least_decibels(x, [dense(x)])
    quantized = Quantized(source, "int8", "--min-snr", reached + 10, x=samples)
    assert quantized.least_decibels(x, [dense(x)]) > reached + 9
    assert "to float32" in quantized.summary


def test_the_result_converts_to_tflite_on_integers(small):
    source, samples, x = small
    converted = Converted(Quantized(source, "int8", x=samples).path)
    (found,) = converted.interpreters()[0].get_signature_runner()(x=x).values()
    assert decibels([found], [dense(x)]) > 28


@pytest.mark.parametrize(("mode", "advice"), [("dynamic-int8", "use weight-int8"), ("int16x8", "use int8")])
def test_modes_that_stablehlo_cannot_express_are_refused(small, mode, advice):
    source, samples, _ = small
    with pytest.raises(RefusedError, match=f"cannot be {mode}: .*{advice}"):
        Quantized(source, mode, x=samples)
    assert not (source.parent / "quantized.mlirbc").exists()


def test_a_quantized_program_is_not_quantized_again(small):
    again = Quantized(small[0], "weight-int8").path.rename(small[0])
    with pytest.raises(RefusedError, match="quantized already"):
        Quantized(again, "weight-int4")
