"""`compile`: its files, linked and run for this and other processors, and its refusals."""

import ctypes
import json
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import ROOT, RefusedError, assert_close, tensorkiln, values

EXAMPLE = ROOT / "examples/tiny_convnet"
FLAGS = ["--input-shape", "image=1,28,28,1", "--name", "digits"]
IMAGE = np.zeros((1, 28, 28, 1), np.float32)
IMAGE[0, 4:24, 14] = 1


def shell(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, timeout=120).stdout


@pytest.fixture(scope="module")
def scores():
    loaded = tf.saved_model.load(str(EXAMPLE))
    return loaded.signatures["serving_default"](image=IMAGE)["scores"].numpy()[0]


@pytest.mark.parametrize(
    ("output", "target", "compiler", "emulator"),
    [
        ("digits.o", [], ["cc"], []),
        ("digits.a", ["--cpu", "x86-64"], ["cc"], []),
        ("digits.so", [], ["cc"], []),
        ("digits.a", ["--triple", "aarch64-linux-gnu"], ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
    ],
)
def test_the_c_example(output, target, compiler, emulator, scores, tmp_path):
    tensorkiln("compile", EXAMPLE, "-o", tmp_path / output, *FLAGS, *target)
    sources = [ROOT / "examples/native/classify.c", tmp_path / output, f"-I{tmp_path}", "-lm"]
    shell(*compiler, "-Wall", "-Wextra", "-Werror", *sources, "-o", tmp_path / "classify")
    printed = [float(line.split()[1]) for line in shell(*emulator, tmp_path / "classify").splitlines()]
    np.testing.assert_allclose(printed, scores, atol=2e-6)


IN_NODE = """
const [path, image] = [process.argv[1], JSON.parse(process.argv[2])];
const wasm = new WebAssembly.Instance(new WebAssembly.Module(require("fs").readFileSync(path))).exports;
const start = wasm.memory.grow(1 + Math.ceil(wasm.digits_workspace_size() / 65536)) * 65536;
const [input, output, workspace] = [start + 68, start + 4100, start + 65536];
new Uint32Array(wasm.memory.buffer, start).set([input, output]);
new Float32Array(wasm.memory.buffer, input).set(image);
if (wasm.digits_run(start, start + 4, workspace)) process.exit(1);
console.log(JSON.stringify([...new Float32Array(wasm.memory.buffer, output, 10)]));
"""


def test_webassembly_runs_in_node(scores, tmp_path):
    tensorkiln("compile", EXAMPLE, "-o", tmp_path / "digits.o", *FLAGS, "--triple", "wasm32-unknown-unknown")
    exports = ["--no-entry", "--export=digits_run", "--export=digits_workspace_size"]
    shell("wasm-ld-22", *exports, tmp_path / "digits.o", "-o", tmp_path / "digits.wasm")
    printed = shell("node", "-e", IN_NODE, tmp_path / "digits.wasm", json.dumps(IMAGE.ravel().tolist()))
    assert_close(np.float32(json.loads(printed)), scores)


@pytest.mark.parametrize(
    "target",
    [
        "thumbv7em-none-eabihf cortex-m4",
        "thumbv6m-none-eabi cortex-m0",
        "thumbv8.1m.main-none-eabihf cortex-m55",
        "armv7-linux-gnueabihf cortex-a7",
        "aarch64-linux-android24 cortex-a76",
        "arm64-apple-ios apple-m1",
        "x86_64-pc-windows-msvc znver4",
    ],
)
def test_other_targets_need_no_allocation_and_no_state(target, tmp_path):
    triple, cpu = target.split()
    tensorkiln("compile", EXAMPLE, "-o", tmp_path / "digits.a", *FLAGS, "--triple", triple, "--cpu", cpu)
    symbols = [line.split()[-2:] for line in shell("llvm-nm-22", tmp_path / "digits.a").splitlines() if " " in line]
    threaded = [] if triple.startswith(("thumb", "riscv32")) else ["run_parallel", "parallel_workspace_size"]
    functions = {f"digits_{name}" for name in ["run", "workspace_size", *threaded]}
    assert {name.lstrip("_") for kind, name in symbols if kind == "T"} == functions
    assert not [name for kind, name in symbols if kind in "BD" or "alloc" in name]


def test_tensors_need_only_their_own_alignment_and_nothing_else_is_written(tmp_path):
    def function(a, b):
        return {"same": a, "sum": tf.nn.relu(a @ values(37, 21)) + tf.cast(b, tf.float32), "flags": a > 0}

    specs = [tf.TensorSpec([3, 37], name="a"), tf.TensorSpec([21], tf.int32, "b")]
    tensorkiln("compile", save(tmp_path, function, specs), "-o", tmp_path / "model.so")
    library, inputs = ctypes.CDLL(str(tmp_path / "model.so")), [values(3, 37), values(21, dtype=np.int32)]
    wanted = [np.asarray(it) for _, it in sorted(function(*inputs).items())]
    memory = np.full(1 << 16, 0xAB, np.uint8)
    first = -memory.ctypes.data % 64
    places = [memory[first + 4 + 1024 * at :][: it.nbytes] for at, it in enumerate(inputs + wanted)]
    workspace = memory[first + 8192 :][: library.model_workspace_size()]
    for place, value in zip(places, inputs, strict=False):
        place[:] = value.ravel().view(np.uint8)
    arrays = [(ctypes.c_void_p * 3)(*(it.ctypes.data for it in side)) for side in (places[:2], places[2:])]
    assert library.model_run(*arrays, ctypes.c_void_p(memory.ctypes.data + first + 8196)) == 1
    assert library.model_run(*arrays, ctypes.c_void_p(memory.ctypes.data + first + 8192)) == 0
    for place, value in zip(places, inputs + wanted, strict=True):
        assert_close(place.view(value.dtype).reshape(value.shape), value)
    for place in *places, workspace:
        place[:] = 0xAB
    assert (memory == 0xAB).all()


def test_the_workspace_is_reused(tmp_path):
    def function(x):
        for seed in range(12):
            x = tf.tanh(x @ values(64, 64, seed=seed))
        return x

    summary = tensorkiln(
        "compile", save(tmp_path, function, [tf.TensorSpec([8, 64], name="x")]), "-o", tmp_path / "m.o"
    )
    assert f"workspace {2 * 8 * 64 * 4} bytes" in summary


def test_names_stay_inside_their_comment(tmp_path):
    text = 'func.func @main(%x: tensor<2xf32> loc("*/ oops ??/\\0A")) -> tensor<2xf32> { return %x : tensor<2xf32> }'
    (tmp_path / "model.mlir").write_text(text)
    tensorkiln("compile", tmp_path / "model.mlir", "-o", tmp_path / "model.o")
    assert "oops" in (tmp_path / "model.h").read_text()
    assert "oops" not in shell("cc", "-E", "-Wall", "-Werror", tmp_path / "model.h")


@pytest.mark.parametrize(
    ("output", "flags", "message"),
    [
        ("m.o", [], "axis 0 of the input 'image' has no fixed size; pass --input-shape image=1,28,28,1"),
        ("m.o", ["--name", "2 fast"], "is no C identifier"),
        ("m.o", ["--triple", "z80-unknown"], 'the triple "z80-unknown" is not known'),
        ("m.o", ["--triple", "aarch64-aix"], "is not known"),
        ("m.o", ["--triple", "thumbv6m-pc-windows-msvc"], "is not known"),
        ("m.o", ["--cpu", "pentium"], 'no processor "pentium"; try one of'),
        ("m.so", ["--triple", "wasm32"], "cannot link for that triple"),
        ("m.tflite", [], "end the output in .o"),
    ],
)
def test_refusals_leave_no_file(output, flags, message, tmp_path):
    with pytest.raises(RefusedError, match=message):
        tensorkiln("compile", EXAMPLE, "-o", tmp_path / output, *flags)
    assert not list(tmp_path.iterdir())


def test_only_our_own_header_is_replaced(tmp_path):
    for _ in range(2):
        tensorkiln("compile", EXAMPLE, "-o", tmp_path / "digits.o", *FLAGS)
    (tmp_path / "digits.h").write_text("int mine;")
    with pytest.raises(RefusedError, match="did not write"):
        tensorkiln("compile", EXAMPLE, "-o", tmp_path / "digits.o", *FLAGS)
    assert (tmp_path / "digits.h").read_text() == "int mine;"
