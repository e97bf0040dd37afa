"""`verify` also runs the file on LiteRT, in a child process."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorkiln
from graphs import freeze
from harness import ROOT, values
from tensorkiln import ConverterError
from tensorkiln.__main__ import main

EXAMPLE = ROOT / "examples/tiny_convnet"
IMAGES = values(8, 28, 28, 1)


def assert_passes(model, folder, **options):
    summary = tensorkiln.convert_to_file(model, folder / "model.tflite", verify=True, **options)
    for runtime in "LiteRT with XNNPACK", "LiteRT without XNNPACK":
        assert f"\nchecked   on {runtime}: " in summary
    return folder / "model.tflite"


@pytest.mark.parametrize(
    "options",
    [
        {"channels_last": "image"},
        {"quantize": "dynamic-int8"},
        {"quantize": "int16x8", "calibration": IMAGES},
    ],
)
def test_right_files_pass(tmp_path, options):
    assert_passes(EXAMPLE, tmp_path, **options)


def test_quantized_ports_and_a_source_that_is_quantized(tmp_path):
    file = assert_passes(EXAMPLE, tmp_path, quantize="int8", calibration=IMAGES, io_type="uint8")
    assert_passes(file.read_bytes(), tmp_path)


def test_signatures_with_state_strings_and_unknown_sizes(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([1.0, 2.0])
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "bé"], np.int64([5, 7])), -1)
    add = tf.function(lambda rows: module.total.assign_add(tf.reduce_sum(rows, 0)))
    read = tf.function(lambda words, gain: (module.table.lookup(words), words[::-1], module.total * gain))
    signatures = {
        "add": add.get_concrete_function(tf.TensorSpec([None, 2])),
        "read": read.get_concrete_function(tf.TensorSpec([None], tf.string), tf.TensorSpec([])),
    }
    tf.saved_model.save(module, tmp_path / "saved", signatures=signatures)
    assert_passes(tmp_path / "saved", tmp_path)


def test_a_file_without_signatures(tmp_path):
    path, _, _ = freeze(tmp_path, lambda x, y: x - y, [values(2, 3), values(3)])
    assert_passes(path, tmp_path)


@pytest.mark.parametrize("quantize", [None, "float16"])
def test_the_state_of_a_fused_lstm_is_no_fault(tmp_path, quantize):
    model = keras.Sequential([keras.Input((2, 4), batch_size=1), keras.layers.LSTM(5)])
    with pytest.warns(tensorkiln.ConverterWarning, match="keeps its state"):
        assert_passes(model, tmp_path, rnn="fused", quantize=quantize)


@pytest.mark.parametrize(("given", "wanted"), [(tf.bfloat16, tf.float32), (tf.float32, tf.bfloat16)])
def test_a_port_that_numpy_lacks_is_no_fault(tmp_path, given, wanted):
    cast = tf.function(lambda x: tf.cast(x, wanted), autograph=False).get_concrete_function(tf.TensorSpec([4], given))
    summary = tensorkiln.convert_to_file(cast, tmp_path / "model.tflite", verify=True)
    assert "\nunchecked on LiteRT with XNNPACK: NumPy has no type bf16" in summary


def test_stablehlo_has_only_the_interpreter(tmp_path):
    summary = tensorkiln.convert_to_file(EXAMPLE, tmp_path / "model.mlir", to="stablehlo", verify=True)
    assert summary.endswith("checked   on the interpreter only")


def test_without_litert_the_summary_says_so(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    summary = tensorkiln.convert_to_file(EXAMPLE, tmp_path / "model.tflite", verify=True)
    assert "checked   on the interpreter only; " in summary


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Gives the child a LiteRT whose calls, without XNNPACK, run a line of Python."""

    def install(line):
        package = tmp_path / "packages/ai_edge_litert"
        package.mkdir(parents=True)
        real = sys.modules["ai_edge_litert"].__path__[0]
        (package / "__init__.py").write_text(f"""import os, sys, time
__path__ = [{real!r}]
from .interpreter import SignatureRunner
right = SignatureRunner.__call__
def call(self, **inputs):
    outputs = right(self, **inputs)
    {line}
if "AUTO" not in sys.argv:
    SignatureRunner.__call__ = call
""")
        monkeypatch.syspath_prepend(package.parent)

    return install


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("return {name: array[:, ::-1] for name, array in outputs.items()}", 'output "scores", in call 1'),
        ("raise RuntimeError('no kernel\\nfor this')", "it refuses the file: no kernel for this"),
        ("os.kill(os.getpid(), 9)", "it crashes .*SIGKILL"),
    ],
)
def test_a_fault_on_the_runtime_leaves_the_earlier_file(tmp_path, stand_in, line, message):
    stand_in(line)
    output = tmp_path / "model.tflite"
    output.write_bytes(b"earlier")
    with pytest.raises(ConverterError, match=f"on LiteRT without XNNPACK: {message}"):
        tensorkiln.convert_to_file(EXAMPLE, output, verify=True)
    assert output.read_bytes() == b"earlier"


def test_a_hang_is_ended(monkeypatch):
    hanging = ("the board", sys.executable, ["-c", "import time; time.sleep(600)"], 0)
    monkeypatch.setattr(tensorkiln._runtimes, "litert", lambda: [hanging])
    negate = tf.function(lambda x: -x).get_concrete_function(tf.TensorSpec([2]))
    with pytest.raises(ConverterError, match="on the board: it has not ended after"):
        tensorkiln.convert(negate, verify=True)


def test_a_missing_custom_op_is_no_fault(tmp_path, stand_in):
    stand_in("raise RuntimeError('Encountered unresolved custom op: Mine.')")
    summary = tensorkiln.convert_to_file(EXAMPLE, tmp_path / "model.tflite", verify=True)
    assert "\nunchecked on LiteRT without XNNPACK: Encountered unresolved custom op" in summary


def test_the_command_checks_too(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["tensorkiln", "convert", str(EXAMPLE), f"-o{tmp_path}/out", "--verify"])
    assert main() == 0
    assert "\nchecked   on LiteRT without XNNPACK: it matches" in capfd.readouterr().out
