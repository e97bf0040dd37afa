"""Single nodes against ONNX Runtime, with attributes that ONNX's own tests leave out, and with open sizes."""

from itertools import product

import numpy as np
import pytest
from graphs import Stored as S
from graphs import check, f32, i64, node, on_reference, parse
from harness import values as v
from onnx import TensorProto as T
from onnx import numpy_helper

IMAGE, LINE, VOLUME, CUBE = v(2, 4, 7, 9), v(2, 4, 11), v(2, 2, 5, 6, 4), v(3, 4, 5)
WHOLE = v(3, 4, 5, dtype=np.int32)
END = 2**63 - 1


def windows():
    for pad, strides in product(["SAME_UPPER", "SAME_LOWER", "VALID"], [[1, 1], [2, 3]]):
        axes = (0,) if pad == "SAME_LOWER" and strides[0] > 1 else (0, 2, 3)
        yield node("Conv", IMAGE, S(v(6, 2, 2, 3)), S(v(6)), auto_pad=pad, strides=strides, group=2), axes
        yield node("MaxPool", IMAGE, kernel_shape=[2, 3], auto_pad=pad, strides=strides), axes
        for counts in (0, 1):
            mean = node(
                "AveragePool", IMAGE, kernel_shape=[2, 3], auto_pad=pad, strides=strides, count_include_pad=counts
            )
            yield mean, axes if pad == "VALID" or strides[0] == 1 else (0,)
        yield node("ConvTranspose", IMAGE, S(v(4, 3, 3, 4)), S(v(3)), auto_pad=pad, strides=strides), (0, 2, 3)
    for ceil, counts in product([0, 1], [0, 1]):
        steps = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "ceil_mode": ceil}
        yield node("AveragePool", IMAGE, count_include_pad=counts, **steps), (0, 2, 3)
        yield node("MaxPool", IMAGE, dilations=[1, 1 + counts], **steps), (0, 2, 3)
        yield node("MaxPool", IMAGE, outputs=2, storage_order=counts, **steps), (0,)
    yield node("LpPool", IMAGE, kernel_shape=[2, 2], p=3, pads=[1, 0, 0, 1]), (0, 2, 3)
    yield node("MaxPool", np.abs(v(1, 2, 6, 6, dtype=np.uint8)), kernel_shape=[2, 2], strides=[2, 2]), (0,)
    yield node("Conv", IMAGE, S(v(8, 1, 3, 3)), group=4, pads=[0, 1, 2, 3], dilations=[2, 1]), (0, 2, 3)
    yield node("Conv", IMAGE, v(3, 4, 2, 2), v(3)), (0,)
    yield node("Conv", LINE, S(v(5, 4, 3)), strides=[2], pads=[3, 0]), (0, 2)
    yield node("Conv", VOLUME, S(v(3, 2, 2, 3, 2)), S(v(3)), pads=[1, 0, 0, 0, 1, 1]), (0, 2, 3)
    yield node("ConvTranspose", LINE, S(v(4, 3, 16)), S(v(3)), strides=[8], pads=[4, 4]), (0, 2)
    yield node("ConvTranspose", LINE, S(v(4, 3, 2)), strides=[3], output_padding=[2]), (0, 2)
    yield (
        node("ConvTranspose", IMAGE, S(v(4, 3, 3, 3)), strides=[2, 2], pads=[1, 0, 1, 2], output_padding=[1, 0]),
        (0, 2, 3),
    )
    yield node("ConvTranspose", IMAGE, S(v(4, 3, 2, 3)), group=2, strides=[2, 1], dilations=[1, 2]), (0, 2, 3)
    yield node("ConvTranspose", IMAGE, S(v(4, 1, 3, 3)), strides=[2, 2], output_shape=[14, 16]), (0,)
    yield node("ConvTranspose", VOLUME, S(v(2, 3, 2, 2, 2)), strides=[2, 2, 2]), (0,)
    yield node("Col2Im", v(2, 12, 12), S(i64(5, 6)), S(i64(2, 3)), strides=[1, 2], pads=[0, 1, 0, 1]), (0,)
    for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield node(op, LINE), (0, 2)


def resizes():
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]
    for (kernel, coordinates), scales in zip(
        product(["nearest", "linear", "cubic"], modes), [(2, 3), (1.7, 0.6)] * 8, strict=False
    ):
        settings = {"mode": kernel, "coordinate_transformation_mode": coordinates}
        yield node("Resize", IMAGE, None, S(f32(1, 1, *scales)), **settings), (0, 2, 3)
        yield node("Resize", IMAGE, None, None, S(i64(2, 4, 1, 13)), **settings), (2, 3)
    for rounding, coordinates in product(["round_prefer_ceil", "floor", "ceil"], ["half_pixel", "asymmetric"]):
        settings = {"nearest_mode": rounding, "coordinate_transformation_mode": coordinates}
        yield node("Resize", IMAGE, None, S(f32(1, 1, 2, 4)), **settings), (0, 2, 3)
    for kernel in ("linear", "cubic"):
        yield node("Resize", IMAGE, None, S(f32(1, 1, 0.4, 0.7)), mode=kernel, antialias=1), (0, 2, 3)
    yield (
        node("Resize", IMAGE, None, S(f32(1, 1, 2, 2)), mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
        (0, 2, 3),
    )
    yield node("Resize", IMAGE, None, None, i64(2, 4, 5, 12), mode="linear"), (0,)
    yield node("Resize", IMAGE, None, f32(1, 1, 1.5, 2), mode="linear"), (0,)
    yield node("Resize", LINE, None, S(f32(1, 1, 2.5)), mode="linear"), (0, 2)
    yield node("Resize", VOLUME, None, S(f32(1, 1, 2, 2, 2)), mode="linear"), (0,)
    yield (
        node("Resize", IMAGE, None, None, S(i64(12, 12)), axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
        (0, 2, 3),
    )
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": "linear", "extrapolation_value": 7.0}
    yield node("Resize", IMAGE, S(f32(0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1)), None, S(i64(2, 4, 4, 6)), **crop), (2, 3)
    yield node("Resize", IMAGE, S(f32(1, 1, 0.6, 1.5)), opset=10), (0, 2, 3)
    yield node("Resize", IMAGE, S(f32()), S(f32()), S(i64(2, 4, 14, 18)), opset=11), (2, 3)
    yield node("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode="linear"), (0, 2, 3)
    yield node("Upsample", IMAGE, S(f32(1, 1, 2, 2)), opset=9), (0, 2, 3)
    for mode, outside in product(["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"]):
        yield node("GridSample", IMAGE, v(2, 3, 5, 2), opset=16, mode=mode, padding_mode=outside), (0, 2, 3)
    boxes = f32(0.5, 1, 6.2, 5.1, -3, -2, 12, 9, 2, 2, 2.3, 2.4).reshape(3, 4)
    for mode, ratio, opset in product(["avg", "max"], [0, 2], [10, 16]):
        bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.9}
        yield (
            node("RoiAlign", IMAGE, boxes, i64(1, 0, 1), opset=opset, mode=mode, sampling_ratio=ratio, **bins),
            (0, 2, 3),
        )


def movements():
    yield node("Reshape", CUBE, S(i64(0, -1))), (0, 1)
    yield node("Reshape", CUBE, i64(0, -1, 2)), (0,)
    yield node("Flatten", CUBE, axis=0), (0, 1)
    yield node("Flatten", CUBE, axis=-1), (0, 1, 2)
    yield node("Squeeze", v(3, 1, 4, 1), opset=11, axes=[-1]), (0, 2)
    yield node("Unsqueeze", CUBE, opset=11, axes=[4, 0]), (0, 1)
    yield node("Expand", v(3, 1, 5), i64(2, 1, 4, 1)), (0, 1)
    yield node("Tile", CUBE, i64(2, 1, 3)), (0, 1)
    yield node("Shape", CUBE, start=-2), (0, 1)
    yield node("Size", CUBE), (0, 1)
    yield node("Split", CUBE, outputs=3, axis=2, num_outputs=3), (0, 2)
    yield node("Split", CUBE, outputs=2, opset=11, axis=1, split=[1, 3]), (0, 1)
    yield node("Split", CUBE, i64(3, 0, 2), outputs=3, axis=-1), (0,)
    yield node("Slice", CUBE, opset=9, starts=[1, -3], ends=[1000, -1], axes=[0, 2]), (0, 2)
    for start, end, step in [(-1, -END, -1), (-1, END, -2), (100, 1, -1), (1, END, 3), (3, 1, 1), (-100, 0, 1)]:
        yield node("Slice", CUBE, S(i64(start)), S(i64(end)), S(i64(2)), S(i64(step))), (0, 2)
        yield node("Slice", CUBE, i64(start), i64(min(end, 7) if step < 0 else end), S(i64(-1)), S(i64(step))), (0, 2)
    for start, end, step in [(-100, -END, -1), (END, -END, -1), (-END, 3, 2)]:
        yield node("Slice", CUBE, S(i64(start)), S(i64(end)), S(i64(1)), S(i64(step))), (0, 1)
        yield node("Slice", CUBE, i64(start), S(i64(end)), S(i64(1)), S(i64(step))), (0,)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield node("Pad", CUBE, S(i64(0, 2, 1, 1, 0, 3)), mode=mode), (0, 1, 2)
        yield node("Pad", CUBE, i64(2, 1, 0, 3), None, S(i64(1, -1)), mode=mode), (0, 1)
    yield node("Pad", CUBE, S(i64(0, -1, 1, 0, 2, -2)), f32(2.5)[0]), (0, 1, 2)
    yield node("Pad", CUBE, i64(0, -1, 1, 0, 2, -2), S(f32(2.5))), (0, 1, 2)
    yield node("Pad", CUBE, opset=10, pads=[0, 1, 0, 0, 0, 2], value=1.5), (0, 1)
    yield node("CenterCropPad", CUBE, S(i64(7, 2)), axes=[1, 2]), (0, 1, 2)
    for mode in ("DCR", "CRD"):
        yield node("DepthToSpace", v(2, 8, 3, 5), blocksize=2, mode=mode), (0, 2, 3)
    yield node("SpaceToDepth", v(2, 3, 4, 6), blocksize=2), (0, 2, 3)
    yield node("ReverseSequence", CUBE, i64(1, 4, 3), batch_axis=0, time_axis=1), (0, 1)
    yield node("Trilu", CUBE, i64(-1)[0], upper=0), (0, 1, 2)
    yield node("Concat", CUBE, S(v(3, 0, 5)), v(3, 2, 5), axis=-2), (0,)
    yield node("EyeLike", v(3, 5), k=-1, dtype=T.INT32), (0, 1)


def indexing():
    yield node("Gather", CUBE, i64(-1, 0, 2, -4).reshape(2, 2), axis=1), (0, 1)
    yield node("Gather", CUBE, S(i64(-2)[0]), axis=2), (0, 2)
    yield node("Gather", CUBE, S(np.int32([1, -1])), axis=0), (0,)
    yield node("GatherElements", CUBE, v(3, 2, 5, dtype=np.int64) % 7 - 4, axis=1), (0, 2)
    yield node("GatherElements", CUBE, v(2, 3, 6, dtype=np.int64) % 9 - 5, axis=2), (0, 1)
    yield node("GatherND", CUBE, i64(0, -1, 2, 1, -3, 3).reshape(3, 2)), (0, 1)
    yield node("GatherND", CUBE, v(3, 6, 2, dtype=np.int64) % 7 - 4, batch_dims=1), (0,)
    for reduction in ("none", "add", "mul", "max", "min"):
        places = i64(0, -1, 2, 1 if reduction == "none" else -1).reshape(2, 2)
        yield (
            node(
                "ScatterND",
                CUBE,
                places % [3, 4] * [0, 1] if reduction != "none" else places,
                v(2, 5),
                reduction=reduction,
            ),
            (0, 1),
        )
        yield node("ScatterElements", v(3, 4), places, v(2, 2), axis=1, reduction=reduction), (0, 1)
    yield node("Scatter", v(3, 4), i64(2, 0).reshape(1, 2), v(1, 2), opset=9), (0,)
    yield node("OneHot", i64(0, -1, 7, 2), S(i64(4)), S(f32(-1, 3)), axis=0), (0,)
    yield node("Compress", CUBE, np.array([True, False, True]), axis=1), (0, 1)
    yield node("NonZero", CUBE > 1), (0, 1)
    yield node("TopK", CUBE, i64(2), outputs=2, axis=1, largest=0), (0, 1)
    yield node("TopK", CUBE, opset=9, outputs=2, k=3), (0,)
    yield node("TopK", WHOLE.astype(np.int64), S(i64(3)), outputs=2), (0, 2)
    for is_sorted in (0, 1):
        yield node("Unique", np.round(v(12)), outputs=4, sorted=is_sorted), ()
    yield node("Range", f32(1)[0], f32(7.2)[0], f32(1.5)[0]), ()
    yield node("Range", i64(9)[0], i64(-3)[0], i64(-4)[0]), ()
    yield node("Range", i64(5)[0], i64(2)[0], S(i64(1)[0])), ()
    yield node("ConstantOfShape", i64(2, 3), value=numpy_helper.from_array(np.int32([7]))), ()


def numbers():
    for op in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"):
        yield node(f"Reduce{op}", CUBE, opset=11, axes=[0, -1], keepdims=0), (0, 1, 2)
        yield node(f"Reduce{op}", CUBE), (0, 1)
    for op in ("Sum", "Mean", "Max", "Prod", "L1"):
        yield node(f"Reduce{op}", WHOLE, S(i64(1))), (0, 1)
    yield node("ReduceSum", v(2, 2, 3, 2, 2, 3, 2), S(i64(1, 2, 5))), (0,)
    yield node("ReduceMean", v(2, 2, 3, 2, 2, 3, 2), S(i64(1, 6))), (0,)
    yield node("ArgMax", WHOLE, axis=1, select_last_index=1), (0, 1)
    yield node("ArgMin", CUBE, axis=-1, keepdims=0), (0, 2)
    for exclusive, reverse in product([0, 1], [0, 1]):
        yield node("CumSum", CUBE, S(np.int32(1)), exclusive=exclusive, reverse=reverse), (0, 1)
    for op, opset, axis in product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13], [1, -1]):
        yield node(op, CUBE, opset=opset, axis=axis), (0, 1)
    for dtype, fmod in [(np.int32, 0), (np.int64, 0), (np.int32, 1), (np.float32, 1)]:
        yield node("Mod", v(3, 4, dtype=dtype) * 7, v(4, dtype=dtype, seed=1), fmod=fmod), (0,)
    yield node("Div", v(3, 4, dtype=np.int64) * 7, v(4, dtype=np.int64)), (0,)
    yield node("Pow", WHOLE, S(f32(3)[0])), (0,)
    yield node("Pow", CUBE, S(i64(2))), (0,)
    yield node("Pow", np.abs(CUBE), v(5)), (0,)
    yield node("Clip", CUBE, opset=10, min=-0.5), (0,)
    yield node("Clip", WHOLE, None, np.int32(2)), (0,)
    yield node("PRelu", IMAGE, S(v(4, 1, 1))), (0, 2)
    yield node("PRelu", IMAGE, v(9)), (0, 2)
    yield node("HardSigmoid", CUBE * 3, alpha=1 / 6), (0,)
    yield node("Softplus", CUBE * 50), (0,)
    yield node("Cast", CUBE * 3, to=T.INT64), (0,)
    yield node("Cast", WHOLE - 1, to=T.BOOL), (0,)
    yield node("Cast", WHOLE * 100, to=T.UINT8), (0,)
    yield node("Dropout", CUBE, opset=10, ratio=0.3), (0,)
    yield node("MatMul", v(5), v(3, 5, 2)), ()
    yield node("MatMul", v(2, 1, 3, 5), v(4, 5, 2)), (0, 1)
    yield node("MatMul", S(v(3, 5)), v(4, 5, 2)), (0,)
    yield node("MatMul", WHOLE, v(5, 2, dtype=np.int32)), (0,)
    yield node("Gemm", v(5, 3), S(v(4, 5)), S(v(3, 1)), transA=1, transB=1, alpha=0.5, beta=2.0), ()
    yield node("Einsum", CUBE, v(3, 5, 2), v(2), equation="bij,bjk,k->ib"), (0,)
    yield node("Det", v(3, 4, 4)), (0,)
    yield node("BatchNormalization", IMAGE, *(S(np.abs(v(4, seed=at))) for at in range(4)), opset=7, spatial=1), (0, 2)
    yield node("InstanceNormalization", LINE, S(v(4)), S(v(4, seed=1)), epsilon=0.1), (0, 2)
    yield node("GroupNormalization", IMAGE, S(v(4)), S(v(4, seed=1)), num_groups=2), (0, 2, 3)
    yield node("LayerNormalization", CUBE, S(v(4, 5)), outputs=3, axis=1), (0,)
    yield node("LpNormalization", CUBE, axis=1, p=1), (0, 1)
    yield node("LRN", IMAGE, size=3, alpha=0.5), (0, 2)
    yield node("STFT", v(2, 40, 1), S(i64(4)[0]), S(v(16)), S(i64(16)[0])), (0, 1)
    yield node("DFT", v(2, 6, 5, 2), opset=17, inverse=1), (0,)
    yield node("DFT", v(2, 12, 1), S(i64(16)[0]), onesided=1), (0,)
    bytes_ = (np.arange(3 * 700).reshape(3, 700) * 37 % 256).astype(np.uint8)
    yield node("MatMulInteger", bytes_ | 224, S((bytes_.T | 224).copy()), S(np.uint8(3)), S(np.uint8([0, 1, 2]))), (0,)
    yield (
        node(
            "ConvInteger",
            bytes_.reshape(1, 100, 3, 7),
            S(bytes_.reshape(7, 100, 3, 1)),
            S(np.uint8(9)),
            pads=[1, 0, 1, 0],
        ),
        (0,),
    )


CASES = [*windows(), *resizes(), *movements(), *indexing(), *numbers()]


@pytest.mark.parametrize("case", [case for case, _ in CASES], ids=str)
def test_with_fixed_sizes(tmp_path, case):
    check(tmp_path, case.model(), case.inputs)


@pytest.mark.parametrize(("case", "axes"), [entry for entry in CASES if entry[1]], ids=str)
def test_with_open_sizes(tmp_path, case, axes):
    check(tmp_path, case.model(axes), case.inputs)


BEYOND_THE_RUNTIME = [
    node(
        "DeformConv",
        IMAGE,
        S(v(6, 2, 2, 3)),
        v(2, 24, 4, 7),
        S(v(6)),
        v(2, 12, 4, 7),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 0, 1, 0],
    ),
    node("Gemm", CUBE, S(v(4, 2)), S(v(2)), opset=29, transA=1),
    node("ScatterElements", WHOLE[0], i64(1, 1, 0).reshape(3, 1), WHOLE[1, :3, :1], opset=29, reduction="mean"),
    node("CumProd", CUBE, S(np.int32(1)), opset=26, exclusive=1, reverse=1),
    node("TensorScatter", v(2, 3, 6, 4), v(2, 3, 2, 4), i64(5, 1), opset=24, mode="circular"),
    node("Unpack", v(3, 5, dtype=np.uint8) * 41, S(i64(13)[0]), opset=29, bits=3),
]


@pytest.mark.parametrize("case", BEYOND_THE_RUNTIME, ids=str)
def test_against_the_reference(tmp_path, case):
    check(tmp_path, case.model(), case.inputs, oracle=on_reference)


def test_a_gather_of_elements_before_a_selection_is_no_embedding(tmp_path):
    nodes = "least, places = TopK<axis = 0, largest = 0>(x, one) y = PRelu(least, slope)"
    check(tmp_path, parse(f"(float[6, 2] x) => (float[] y) {{ {nodes} }}", one=i64(1), slope=v(1, 2)), [v(6, 2)])


def test_a_long_range_that_is_folded(tmp_path):
    nodes = "r = Range(zero, end, step) m = Reshape(r, shape) last = ReduceMax(m, one) y = Add(x, last)"
    numbers = {"zero": f32(0)[0], "end": f32(300_000)[0], "step": f32(1)[0], "shape": i64(-1, 100), "one": i64(1)}
    assert check(tmp_path, parse(f"(float[1] x) => (float[] y) {{ {nodes} }}", **numbers), [v(1)]).ops == {"ADD": 1}
