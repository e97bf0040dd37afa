"""Each TensorFlow op: converted, folded, interpreted, as StableHLO, and with a dynamic batch."""

import numpy as np
import pytest
import tensorflow as tf
from graphs import check_graph, check_saved_model, freeze, save
from harness import Converted, RefusedError, assert_all_close, run, tensorkiln, values
from op_cases import BINARY, CASES, SELECTIONS, inputs_of, nn
from xla import check_on_xla, run_with_unknown_sizes


@pytest.mark.parametrize("name", CASES)
def test_converted(name, tmp_path):
    function, shapes = CASES[name]
    check_graph(tmp_path, function, inputs_of(shapes))


@pytest.mark.parametrize("name", CASES)
def test_folded(name, tmp_path):
    function, shapes = CASES[name]
    assert not check_graph(tmp_path, function, inputs_of(shapes), constant=True).ops


@pytest.mark.parametrize("name", CASES)
def test_interpreted_from_the_source_and_from_the_result(name, tmp_path):
    function, shapes = CASES[name]
    inputs = inputs_of(shapes)
    path, flags, expected = freeze(tmp_path, function, inputs)
    assert_all_close(run(tmp_path, path, *inputs, flags=flags).values(), expected)
    assert_all_close(run(tmp_path, Converted(path, *flags).path, *inputs).values(), expected)


@pytest.mark.parametrize("name", [name for name in CASES if name not in SELECTIONS])
def test_as_stablehlo(name, tmp_path):
    function, shapes = CASES[name]
    inputs = inputs_of(shapes)
    path, flags, expected = freeze(tmp_path, function, inputs)
    check_on_xla(path, inputs, expected, *flags)
    converted = Converted(path, *flags)
    if name == "fake_quantize":
        with pytest.raises(RefusedError, match="quantized values are not supported"):
            check_on_xla(converted.path, inputs, expected)
    else:
        check_on_xla(converted.path, inputs, expected)


@pytest.mark.parametrize("name", [name for name in CASES if name not in {*SELECTIONS, "repeat"}])
def test_as_stablehlo_with_a_dynamic_batch(name, tmp_path):
    function, shapes = CASES[name]
    specs = [tf.TensorSpec([None, *shape[1:]], name=f"x{at}") for at, shape in enumerate(shapes)]
    path = save(tmp_path, lambda *x: tf.nest.flatten(function(*x)), specs)
    tensorkiln("convert", path, "--to", "stablehlo", "-o", tmp_path / "model.mlirbc")
    inputs = inputs_of(shapes, 3)
    expected = [np.asarray(it) for it in tf.nest.flatten(function(*map(tf.constant, inputs)))]
    assert_all_close(run_with_unknown_sizes(tmp_path / "model.mlirbc", inputs, expected), expected)


@pytest.mark.parametrize("name", CASES)
def test_dynamic_batch(name, tmp_path):
    function, shapes = CASES[name]
    specs = [tf.TensorSpec([None, *shape[1:]], name=f"x{at}") for at, shape in enumerate(shapes)]
    batches = [{f"x{at}": value for at, value in enumerate(inputs_of(shapes, batch))} for batch in (2, 1, 3)]
    check_saved_model(save(tmp_path, function, specs), batches)


@pytest.mark.parametrize(
    "name", ["spectrogram", "inverse_stft", "patches", "crop_and_resize", "max_pool_3d", "conv_3d", "resize_bicubic"]
)
def test_dynamic_sizes(name, tmp_path):
    function, [shape] = CASES[name]
    dims = [None] * (len(shape) - 1) + [shape[-1] if len(shape) > 3 else None]
    larger = [size + 3 if dim is None else size for size, dim in zip(shape, dims, strict=True)]
    path = save(tmp_path, function, [tf.TensorSpec(dims, name="x")])
    check_saved_model(path, [{"x": values(*shape)}, {"x": values(*larger)}])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.int16, np.int8, np.uint8, np.bool_, np.float16, np.float64])
def test_other_types_are_right_or_refused(dtype, tmp_path):
    converted, faults = [], {}
    for name, (function, shapes) in CASES.items():
        inputs = inputs_of(shapes, dtype=dtype)
        if dtype == np.float16:
            # They are computed in f32, so only inputs with few digits round alike, and empty extremes differ.
            if name in ("unsorted_segment_max", "unsorted_segment_min"):
                continue
            inputs = [np.round(x * 4) / 4 + np.float16(0.125) for x in inputs]
        try:
            function(*map(tf.constant, inputs))
        except (AttributeError, TypeError, ValueError, tf.errors.OpError):
            continue  # TensorFlow does not take this type either.
        try:
            check_graph(tmp_path, function, inputs, **({"rtol": 1e-2, "atol": 1e-2} if dtype == np.float16 else {}))
            converted.append(name)
        except RefusedError as refusal:
            assert "op cannot be converted: " in str(refusal), name
        except Exception as failure:
            faults[name] = failure
    assert not faults
    assert "reshape" in converted
    assert dtype not in (np.int32, np.int64) or {"add", "less", "sum", "gather", "index"} <= set(converted)


@pytest.mark.parametrize("overlap, sigma", [(0.0, 0.0), (0.5, 0.0), (0.1, 0.5)])
def test_suppression_of_flat_boxes_and_at_the_bound(overlap, sigma, tmp_path):
    def function(boxes, scores):
        return tf.image.non_max_suppression_with_scores(boxes, scores, 6, overlap, 0.0, sigma)

    boxes = np.float32([[1, 1, 1, 3], [0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [0, 0, 0, 0], [0, 0, 2, 1.5]])
    check_graph(tmp_path, function, [boxes, np.float32([0.9, 0.8, 0.7, 0.6, 0.5, 0.4])])


def test_quotients_round_as_in_tensorflows_graphs(tmp_path):
    def function(x):
        return [tf.floor(x / 41), tf.cast(x / 47 + 0.0, tf.int32)]

    check_graph(tmp_path, function, [np.arange(400, dtype=np.float32)], atol=0)


def test_expm1_keeps_the_digits_of_small_arguments(tmp_path):
    check_graph(tmp_path, tf.math.expm1, [np.float32([1e-9, -1e-7, 3e-5, -1e-3, 0.5, 20])], rtol=1e-5, atol=0)


@pytest.mark.parametrize("rank", [5, 6])
def test_high_ranks_are_right_or_refused(rank, tmp_path):
    full, thin = values(*[2] * rank), values(2, 1, 2, 1, *[2] * (rank - 4), seed=1)
    layouts = [tf.transpose, lambda x: x[..., ::-1], lambda x: tf.pad(x, [[0, 1]] * rank), nn.softmax, tf.reduce_sum]
    cases = [(it, [full, other]) for it in BINARY.values() for other in (thin, values(2, 1, seed=1))] + [
        (it, [full]) for it in layouts
    ]
    refusals = []
    for function, inputs in [*cases, (tf.matmul, [full, full])]:
        try:
            check_graph(tmp_path, function, inputs)
        except RefusedError as refusal:
            refusals.append(str(refusal))
    assert len(refusals) < len(cases)
    assert all("at most" in refusal for refusal in refusals)


def test_random_numbers_have_their_distribution(tmp_path):
    def draw(x):
        return [tf.random.uniform(tf.shape(x), 2, 3), tf.random.normal(tf.shape(x)), tf.random.categorical(x, 4)]

    converted = Converted(save(tmp_path, draw, [tf.TensorSpec([None, 500], name="x")]))
    uniform, normal, classes = converted.interpreters()[0].get_signature_runner()(x=values(4, 500)).values()
    assert abs(uniform.mean() - 2.5) < 0.05
    assert abs(normal.std() - 1) < 0.1
    assert classes.shape == (4, 4)
