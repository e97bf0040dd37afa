"""The custom ops of LiteRT against its kernels, and those of MediaPipe against XNNPACK, TensorFlow and NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from crafted import unpack
from flatbuffers import flexbuffers
from harness import OP_NAMES, Converted, RefusedError, assert_close, tensorkiln, values
from runtimes import Runtime, estimated_arena
from single_op import Constant, SingleOp

SAME, VALID = 1, 2


def floats(*shapes):
    return [(shape, "float32") for shape in shapes]


def struct(*fields):
    return np.int32(fields).tobytes()


def flex(**entries):
    return flexbuffers.Dumps(entries)


def convert(op, folder, *flags):
    tensorkiln("convert", op.write(folder), "-o", folder / "new.tflite", *flags)
    model = unpack(folder / "new.tflite")
    names = {(code.customCode or b"").decode() or OP_NAMES[code.builtinCode] for code in model.operatorCodes}
    return names, (folder / "new.tflite").read_bytes()


def check(op, folder, expected, target="litert@2.14"):
    """The op runs, a plain rewrite keeps it, and a target gets built-in ops that compute the same."""
    op.check(folder, expected)
    names, _ = convert(op, folder, "--verify")
    assert names == {op.model.operatorCodes[0].customCode}
    kept = unpack(folder / "new.tflite").subgraphs[0].operators[0].customOptions
    assert list([] if kept is None else kept) == op.graph.table.operators[0].customOptions
    names, lowered = convert(op, folder, "--target", target)
    assert names <= set(OP_NAMES.values())
    for found, wanted in zip(op.litert(lowered), expected, strict=True):
        assert_close(found, wanted)


def transposed(padding, taps, stride, size, result):
    operands = [values(1, size, 4, 3), Constant(values(5, taps, 2, 3)), Constant(values(5))]
    return SingleOp("Convolution2DTransposeBias", operands, floats([1, result, 8, 5]), struct(padding, 2, stride))


@pytest.mark.parametrize("form", [(SAME, 2, 2, 4, 8), (SAME, 4, 2, 5, 10), (SAME, 3, 2, 5, 9), (VALID, 3, 2, 4, 9)])
def test_transposed_convolution(form, tmp_path):
    op = transposed(*form)
    check(op, tmp_path, op.litert(), "micro")


def test_a_transposed_convolution_is_quantized_as_the_builtin_op(tmp_path):
    op = transposed(SAME, 2, 2, 4, 8)
    np.savez(tmp_path / "samples.npz", np.concatenate([op.inputs[0], values(15, 4, 4, 3)]))
    names, content = convert(op, tmp_path, "--quantize", "int8", "--calibration", tmp_path / "samples.npz")
    assert names == {"QUANTIZE", "TRANSPOSE_CONV", "DEQUANTIZE"}
    assert_close(op.litert(content)[0], op.litert()[0], atol=0.2)


def pooled(x, taps, stride, padding):
    """The maxima, their flat positions, and their taps."""
    maxima, positions = (y.numpy() for y in tf.nn.max_pool_with_argmax(x, taps, stride, ["SAME", "VALID"][padding - 1]))
    row, column, _ = np.unravel_index(positions, x.shape[1:])
    _, down, across, _ = np.indices(maxima.shape)
    before = [max((maxima.shape[axis] - 1) * stride + taps - x.shape[axis], 0) // 2 for axis in (1, 2)]
    numbers = (row - down * stride + before[0]) * taps + column - across * stride + before[1]
    return maxima, positions.astype(np.int32), np.float32(numbers + 0.1)


@pytest.mark.parametrize(("taps", "stride", "padding"), [(2, 2, SAME), (3, 2, SAME), (3, 1, VALID)])
def test_pooling_with_indices(taps, stride, padding, tmp_path):
    x = values(2, 7, 6, 3)
    maxima, positions, numbers = pooled(x, taps, stride, padding)
    options = struct(padding, stride, stride, taps, taps, 1, 0, 0, 0, 0)
    op = SingleOp("MaxPoolingWithArgmax2D", [x], floats(maxima.shape, maxima.shape), options)
    check(op, tmp_path, [np.maximum(maxima, 0), numbers], "micro")
    options = flex(ksize=[1, taps, taps, 1], strides=[1, stride, stride, 1], padding=["SAME", "VALID"][padding - 1])
    op = SingleOp("MaxPoolWithArgmax", [x], [*floats(maxima.shape), (maxima.shape, "int32")], options)
    check(op, tmp_path, [maxima, positions])


def test_unpooling_puts_each_maximum_back(tmp_path):
    x = values(2, 6, 9, 2)
    maxima, positions, numbers = pooled(x, 3, 3, SAME)
    expected = np.where(x == maxima.repeat(3, 1).repeat(3, 2), x, 0)
    options = struct(SAME, 3, 3, 3, 3, 0)
    check(SingleOp("MaxUnpooling2D", [maxima, numbers], floats(x.shape), options), tmp_path, [expected], "micro")
    SingleOp("MaxUnpooling2D", [maxima, positions], floats(x.shape), options).check(tmp_path, [expected])
    with pytest.raises(RefusedError, match="MaxUnpooling2D"):
        SingleOp("MaxUnpooling2D", [maxima, positions + 100], floats(x.shape), options).ours(tmp_path)


DETECTION = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3, "max_detections": 12}
DETECTION |= {"max_classes_per_detection": 1, "nms_iou_threshold": 0.4, "nms_score_threshold": 0.25}


def detection(columns=4, is_quantized=False, **options):
    """Quantized scores tie, and some equal the threshold."""
    random = np.random.default_rng(columns)
    arrays = [random.random(shape, np.float32) for shape in ([1, 60, 6], [1, 60, columns], [60, 4])]
    if is_quantized:
        arrays = [np.uint8(x * 16) * np.uint8(16) for x in arrays]
        # TFLite Micro fails on an anchor without area.
        arrays[2] |= 8
    operands = [*arrays[:2], Constant(arrays[2])]
    op = SingleOp("TFLite_Detection_PostProcess", operands, floats(*[None] * 4), flex(**DETECTION | options))
    for tensor, zero in zip(op.graph.table.tensors, [100, 0, 0] * is_quantized, strict=False):
        tensor.quantization = schema.QuantizationParametersT(scale=[1 / 256], zeroPoint=[zero])
    return op


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"columns": 3, "max_classes_per_detection": 2},
        {"is_quantized": True, "max_detections": 60, "nms_score_threshold": 0.75},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2, "columns": 3},
        {"use_regular_nms": True, "is_quantized": True, "max_detections": 99, "nms_score_threshold": 0.75},
    ],
)
def test_detection(options, tmp_path):
    op = detection(**options)
    ours, theirs = op.ours(tmp_path), op.litert()
    rows = int(theirs[3][0]) * options.get("max_classes_per_detection", 1)
    assert rows > 5
    assert ours[3] == theirs[3]
    for found, wanted in zip(ours[:3], theirs, strict=False):
        assert found.shape == wanted.shape
        assert_close(found[:, :rows], wanted[:, :rows], rtol=1e-6, atol=1e-7)
        assert not found[:, rows:].any()


@pytest.fixture(scope="module")
def micro():
    with Runtime("micro@2026-10") as runtime:
        yield runtime


def on_micro(op, folder, micro):
    """The results in the arena that the summary gives, which must be close to the least."""
    converted = Converted(op.write(folder).rename(folder / "source.lite"), "--target", "micro")
    arena = estimated_arena(converted.summary)
    assert arena <= 1.15 * micro.least_arena(converted.path)
    return micro.run(converted.path, op.inputs, arena)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_detection_on_micro(is_quantized, tmp_path, micro):
    op = detection(is_quantized=is_quantized, use_regular_nms=True)
    for found, wanted in zip(on_micro(op, tmp_path, micro), op.litert(), strict=True):
        assert_close(found, wanted)


STACKS = {"num_channels": 400, "stacker_left_context": 3, "stacker_right_context": 0, "stacker_step": 1}
SHORTS, FLAG = "int16", ([], "bool")


@pytest.mark.parametrize(
    ("name", "shape", "results", "options"),
    [
        ("SignalDelay", [3, 200], [([3, 200], SHORTS)], {"delay_length": 500}),
        (
            "SignalFramer",
            [3, 160],
            [([3, 1, 400], SHORTS), FLAG],
            {"frame_size": 400, "frame_step": 160, "prefill": True},
        ),
        ("SignalIrfft", [1, 2050], [([1, 2048], SHORTS)], {"T": schema.TensorType.INT16, "fft_length": 2048}),
        ("SignalRfft", [1, 2000], [([1, 2050], SHORTS)], {"T": schema.TensorType.INT16, "fft_length": 2048}),
        ("SignalOverlapAdd", [4, 2, 800], [([4, 400], SHORTS)], {"T": schema.TensorType.INT16, "frame_step": 200}),
        ("SignalStacker", [400], [([1600], SHORTS), FLAG], STACKS),
    ],
)
def test_the_arena_holds_the_state_of_a_signal_op(name, shape, results, options, tmp_path, micro):
    op = SingleOp(name, [np.int16(1000 * values(*shape))], results, flex(**options))
    found = on_micro(op, tmp_path, micro)
    np.testing.assert_array_equal(found[0], micro.run(tmp_path / "source.lite", op.inputs)[0])


@pytest.mark.parametrize(("size", "is_squared", "frames"), [(48, True, 8), (64, False, 7), (300, False, 0)])
def test_spectrogram(size, is_squared, frames, tmp_path):
    options = flex(window_size=size, stride=20, magnitude_squared=is_squared)
    results = floats([2, frames, 2 ** (size - 1).bit_length() // 2 + 1])
    SingleOp("AudioSpectrogram", [values(200, 2)], results, options).check(tmp_path)


@pytest.mark.parametrize(("bins", "low", "high"), [(257, 20, 4000), (33, 300, 8000)])
def test_mfcc(bins, low, high, tmp_path):
    limits = {"lower_frequency_limit": low, "upper_frequency_limit": high}
    options = flex(filterbank_channel_count=40, dct_coefficient_count=13, **limits)
    op = SingleOp("Mfcc", [values(2, 3, bins) ** 2, Constant([16000], "int32")], floats([2, 3, 13]), options)
    op.check(tmp_path, atol=1e-4)


def test_numeric_verify(tmp_path):
    def verifying(tolerance):
        operands = [np.int8([-3, 0, 9]), np.float32([-2.1, -0.5, 4.2])]
        op = SingleOp("NumericVerify", operands, floats([3]), flex(tolerance=tolerance, log_if_failed=True))
        op.graph.table.tensors[0].quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[1])
        return op

    verifying(0.5).check(tmp_path)
    with pytest.raises(RefusedError, match="exceeds the tolerance"):
        verifying(0.3).ours(tmp_path)


def test_hadamard_rotation(tmp_path):
    options = flex(hadamard_size=8, random_binary_vector=[1] * 8)
    op = SingleOp("aeq.hadamard_rotation", [values(2, 3, 16)], floats([2, 3, 16]), options)
    check(op, tmp_path, op.litert())


def sampled(images, y, x):
    """Each pixel counts by its nearness to the point."""
    down, across = (
        np.maximum(1 - abs(at[..., None] - np.arange(size)), 0)
        for at, size in zip((y, x), images.shape[1:], strict=False)
    )
    return np.float32(np.einsum("bijy,bijx,byxc->bijc", down, across, images))


def test_warps(tmp_path):
    images, field = values(2, 5, 6, 3), values(2, 5, 6, 2) * 3 + 2
    expected = sampled(images, field[..., 1], field[..., 0])
    check(SingleOp("Resampler", [images, field], floats(images.shape), b""), tmp_path, [expected])
    y, x = np.indices((5, 6))
    expected = sampled(images, np.clip(y - field[..., 0], 0, 4), np.clip(x - field[..., 1], 0, 5))
    check(SingleOp("DenseImageWarp", [images, field], floats(images.shape), b""), tmp_path, [expected])


def test_crops_around_landmarks(tmp_path):
    """The landmarks are the corners of a turned box, which the matrix must map a crop onto."""
    turn = np.array([[np.cos(0.5), -np.sin(0.5)], [np.sin(0.5), np.cos(0.5)]])
    corners = np.array([[-3, -2], [3, -2], [3, 2], [-3, 2]])
    landmarks = np.float32(np.c_[corners @ turn.T + [5, 4], np.arange(4)])[None]
    matrix = np.eye(4, dtype=np.float32)[None]
    matrix[0, :2, :2], matrix[0, :2, 3] = turn * [6 * 1.5 / 8, 4 * 2 / 4], turn @ [-4.5, -4] + [5, 4]
    sizes = {"output_width": 8, "output_height": 4}
    options = flex(subset_idxs=[0, 1, 2, 3], left_rotation_idx=0, right_rotation_idx=1, scale_x=1.5, scale_y=2, **sizes)
    check(SingleOp("Landmarks2TransformMatrix", [landmarks], floats([1, 4, 4]), options), tmp_path, [matrix])

    def mapped(points):
        return points @ matrix[0, :2, :2].T + matrix[0, :2, 3]

    expected = np.concatenate([mapped(landmarks[..., :2]), landmarks[..., 2:]], -1)
    check(SingleOp("TransformLandmarks", [landmarks, matrix], floats([1, 4, 3]), b""), tmp_path, [expected], "micro")

    image = values(1, 9, 10, 2)
    x, y = np.moveaxis(mapped(np.stack(np.indices((1, 4, 8))[:0:-1], -1) + 0.5) - 0.5, -1, 0)
    expected = sampled(image, y, x) * ((x >= 0) & (x <= 9) & (y >= 0) & (y <= 8))[..., None]
    op = SingleOp("TransformTensorBilinear", [image, matrix], floats([1, 4, 8, 2]), flex(**sizes))
    check(op, tmp_path, [expected])


def test_an_unknown_op_is_named(tmp_path):
    op = SingleOp("Mystery", [values(3)], floats([3]), b"")
    with pytest.raises(RefusedError, match=r'custom op "Mystery" is not known.*runtime that has this kernel'):
        op.ours(tmp_path)
    assert convert(op, tmp_path, "--target", "litert@2.14")[0] == {"Mystery"}


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (detection(num_classes=9), "4 scores do not fit 9 classes"),
        (detection(max_detections=-1), "max_detections must be positive"),
        (detection(max_detections=2**30), "too many"),
        (detection(nms_iou_threshold="high"), "nms_iou_threshold is no number"),
        (transposed(0, 2, 2, 4, 8), "padding must be 1 or 2"),
        (transposed(SAME, 2, 0, 4, 8), "must be positive"),
        (SingleOp("MaxUnpooling2D", [values(1, 2, 2, 1)] * 2, floats(None), b"\1"), "at least 20 bytes"),
        (SingleOp("Mfcc", [values(3)] * 2, floats(None), b"\xff\x24\x01"), "no FlexBuffers map"),
        (SingleOp("Resampler", [values(3)], floats(None), b""), "needs 2 operands"),
    ],
)
def test_bad_options_are_errors_but_can_be_rewritten(op, message, tmp_path):
    code = op.model.operatorCodes[0].customCode
    with pytest.raises(RefusedError, match=f"{code}.*{message}"):
        op.ours(tmp_path)
    assert convert(op, tmp_path)[0] == {code}


def test_detections_are_paired_to_judge_quantization(tmp_path):
    """Two classes nearly tie, so their rows change places. That is no noise, but a lost detection is."""
    corners = np.indices((4, 4)).reshape(2, -1).T / 4
    anchors = np.float32(np.c_[corners, np.full((16, 2), 0.2)])
    operands = [np.zeros((1, 16, 4), np.float32), np.zeros((1, 16, 3), np.float32), Constant(anchors)]
    op = SingleOp("TFLite_Detection_PostProcess", operands, floats(*[None] * 4), flex(**DETECTION))
    main, post = op.graph, op.graph.table.operators.pop()
    post.inputs[1] = main.op("LOGISTIC", [post.inputs[1]], [1, 16, 3])
    main.table.operators.append(post)
    logits = np.full((32, 16, 3), -4, np.float32)
    logits[:, 0, 0], logits[:, 15, 2] = 2, 2.001
    flags = ["--quantize", "int8", "--calibration", tmp_path / "samples.npz"]
    np.savez(tmp_path / "samples.npz", values(32, 16, 4), logits)
    np.savez(tmp_path / "one.npz", values(1, 16, 4), logits[:1])
    assert "LOGISTIC" in convert(op, tmp_path, *flags, "--verify", tmp_path / "one.npz")[0]
    assert schema.TensorType.INT8 in {tensor.type for tensor in unpack(tmp_path / "new.tflite").subgraphs[0].tensors}

    # Calibration that sees no detection clips them all.
    np.savez(tmp_path / "blank.npz", values(32, 16, 4), np.minimum(logits, -3))
    with pytest.raises(RefusedError, match="dB"):
        convert(
            op,
            tmp_path,
            "--quantize",
            "int8",
            "--calibration",
            tmp_path / "blank.npz",
            "--verify",
            tmp_path / "one.npz",
        )
