"""`--target gpu` on LiteRT's GPU accelerator. It needs a Vulkan driver.

A recent lavapipe will do, such as conda-forge's `mesa-lavapipe` with `libvulkan-loader`. Set `VK_ICD_FILENAMES` to its
`lvp_icd.x86_64.json`, and `LD_LIBRARY_PATH` to its `lib`.
"""

import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.gpu_options import GpuOptions
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from ai_edge_litert.options import Options
from graphs import freeze
from harness import Converted, RefusedError, assert_close, values
from op_cases import CASES, inputs_of
from test_target_gpu import EXPOSED, FITTED, GPU, NORMS, assert_fits, layers_with_weights


def compiled(converted, in_halves=False):
    """Raises unless the GPU takes every op. With the CPU allowed, XNNPACK would count as acceleration."""
    options = Options(hardware_accelerators=HardwareAccelerator.GPU, gpu_options=GpuOptions(enforce_f32=not in_halves))
    return CompiledModel.from_file(str(converted.path), options=options)


def check_on_gpu(converted, inputs, expected, in_halves=False, atol=1e-4):
    model = compiled(converted, in_halves)
    assert model.is_fully_accelerated()
    fed, fetched = model.create_input_buffers(0), model.create_output_buffers(0)
    for buffer, value in zip(fed, inputs, strict=True):
        buffer.write(value)
    model.run_by_index(0, fed, fetched)
    for buffer, wanted in zip(fetched, map(np.asarray, expected), strict=True):
        found = buffer.read(wanted.size, wanted.dtype.type).reshape(wanted.shape)
        assert_close(found, wanted, rtol=1e-3, atol=atol)


@pytest.mark.parametrize("name", FITTED)
def test_rewrites(name, tmp_path):
    function, shape = FITTED[name]
    inputs = [values(*shape)]
    path, flags, expected = freeze(tmp_path, function, inputs)
    check_on_gpu(Converted(path, *flags, *GPU), inputs, expected)


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8"])
@pytest.mark.parametrize("name", EXPOSED)
def test_outputs_between_fused_ops_with_smaller_weights(name, mode, tmp_path):
    function, shape = EXPOSED[name]
    inputs = [values(*shape)]
    path, flags, expected = freeze(tmp_path, function, inputs)
    check_on_gpu(Converted(path, *flags, *GPU, "--quantize", mode), inputs, expected, atol=0.02)


HALF = "--quantize", "float16"


@pytest.mark.parametrize(
    "name, options",
    [(name, options) for name in NORMS for options in (GPU, GPU + HALF)] + [("layer_norm", HALF)],
)
def test_norms_in_half_precision(name, options, tmp_path):
    function, shape = NORMS[name]
    for deviation in 0.01, 100, 1000:
        inputs = [values(*shape) * deviation]
        path, flags, expected = freeze(tmp_path, function, inputs)
        check_on_gpu(Converted(path, *flags, *options), inputs, expected, in_halves=True, atol=0.01)


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8"])
def test_smaller_weights(mode, tmp_path):
    inputs = [values(4, 4)]
    path, flags, expected = freeze(tmp_path, layers_with_weights, inputs)
    check_on_gpu(Converted(path, *flags, *GPU, "--quantize", mode), inputs, expected, atol=0.03)


def test_without_the_target_some_ops_stay_on_the_cpu(tmp_path):
    function, shape = FITTED["window_attention"]
    path, flags, _ = freeze(tmp_path, function, [values(*shape)])
    plain = Converted(path, *flags)
    with pytest.raises(RuntimeError):
        compiled(plain)


@pytest.mark.parametrize("name", CASES)
def test_ops(name, tmp_path):
    function, shapes = CASES[name]
    inputs = inputs_of(shapes)
    path, flags, expected = freeze(tmp_path, function, inputs)
    try:
        converted = Converted(path, *flags, *GPU)
    except RefusedError as refusal:
        assert "does not fit the target gpu" in str(refusal)
        pytest.skip(str(refusal))
    assert_fits(converted)
    converted.check_by_position(inputs, expected)
    if name == "classify":
        pytest.skip("shaders need not keep NaN and infinity")
    # LiteRT leaves an output unwritten that is itself an input.
    if not set(converted.model.subgraphs[0].inputs) & set(converted.model.subgraphs[0].outputs):
        check_on_gpu(converted, inputs, expected)
