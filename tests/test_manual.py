"""The commands of the manual that need no PyTorch or ONNX, and the entries of its troubleshooting page."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import manual
import manual_files
import numpy as np
import pytest
import tensorflow as tf
import troubleshooting
from ai_edge_litert.interpreter import Interpreter
from harness import assert_close, call_by_position
from manual import shell
from manual_files import IMAGES
from mediapipe_tasks import run_task
from runtimes import FailedError, Runtime, estimated_arena, installed
from troubleshooting import Mistake

ELSEWHERE = [*manual.PYTORCH_PAGES, *manual.ONNX_PAGES, *manual.LANGUAGE_PAGES, troubleshooting.PAGE]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    manual_files.write(folder)
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader", symlinks=True))


def scores_of(image):
    model = tf.saved_model.load("my_model")
    return model.serve(image)["scores"].numpy()


def run_on(target, file, *inputs, **options):
    with Runtime(target) as runtime:
        return runtime.run(Path(file).absolute(), inputs, **options)


def check_phone(_):
    pixels = np.uint8(IMAGES[-1] * 255)
    [[found]] = run_task("image-classifier", Path("classifier.tflite").absolute(), pixels)
    wanted = scores_of(np.float32(pixels[None] / 255))[0]
    np.testing.assert_allclose([found[f"class {at}"] for at in range(10)], wanted, atol=0.01)


def check_microcontroller(printed):
    [code] = (it.code for it in manual.blocks("docs/guides/microcontroller.md") if it.language == "cpp")
    generated = Path("model.c").read_text() + Path("ops.h").read_text()
    assert all(name in code and name in generated for name in ("model_tflite", "ops_resolver", "ops_register"))
    arena = int(re.search(r"arena\[(\d+) \* 1024\]", code)[1]) * 1024
    assert estimated_arena(printed) <= arena

    (scale, zero), (out_scale, out_zero) = re.findall(r"scale (\S+), zero point (\S+)", printed)[:2]
    image = np.int8(np.round(IMAGES[-1:] / float(scale)) + int(zero))
    [found] = run_on("micro", "model.tflite", image, arena_size=arena)
    np.testing.assert_allclose((np.int32(found) - int(out_zero)) * float(out_scale), scores_of(IMAGES[-1:]), atol=0.01)


def check_firmware(printed):
    assert len(re.findall(r"\d+ ticks", printed)) == 3
    scores = (np.fromfile("output.bin", np.int8).reshape(3, 10) + 128.0) / 256
    np.testing.assert_allclose(scores.sum(1), 1, atol=0.03)


def check_recipe(_):
    assert '"no_quantize"' in Path("used.json").read_text()
    assert "/head/" in Path("report.html").read_text()


# What a page promises beyond the output that it shows and the assertions in its Python.
CHECKS = {
    "docs/guides/phone.md": check_phone,
    "docs/guides/microcontroller.md": check_microcontroller,
    "docs/microcontrollers.md": check_firmware,
    "docs/quantization.md": check_recipe,
}


@pytest.mark.parametrize("page", [page for page in manual.PAGES if page not in ELSEWHERE])
def test_page(page):
    if page == "docs/ethos-u.md":
        packages = f"PYTHONPATH={installed('ethos-u-vela==5.2.0')}"
        manual.add_command("vela", "env", packages, sys.executable, "-m", "ethosu.vela")
    printed = manual.follow(page)
    if page in CHECKS:
        CHECKS[page](printed)


CONVERT = "tensorkiln convert my_model -o model.tflite"
INT8 = f"{CONVERT} --quantize int8 --calibration samples.npz"
CLASSIFY = f"{CONVERT} --task image-classifier"
SHAPE = "--input-shape image=1,32,32,3"


def with_samples(command, **arrays):
    def make():
        np.savez("mistaken.npz", **arrays)
        return shell(f"{command} --quantize int8 --calibration mistaken.npz", status=1)

    return make


def convert_a_checkpoint():
    tf.train.Checkpoint(model=tf.saved_model.load("my_model")).save("checkpoint/weights")
    return shell("tensorkiln convert checkpoint -o model.tflite", status=1)


def restore_the_checkpoint():
    model = tf.saved_model.load("my_model")
    tf.train.Checkpoint(model=model).restore("checkpoint/weights-1").assert_consumed()
    tf.saved_model.save(model, "restored", signatures=model.serve)
    shell("tensorkiln convert restored -o model.tflite")


def calibrate_on_another_range():
    assert float(re.search(r"noise +(\S+) dB", shell(INT8))[1]) > 20
    np.savez("large.npz", image=IMAGES[:4] * 255)
    assert "dB on the given inputs" in shell(f"{INT8} --verify large.npz", status=1)


def use_16_bits():
    assert "slower than floats" in shell(f"{CONVERT} --quantize int16x8 --calibration samples.npz")


def check_the_speed():
    assert "slower" not in shell(INT8) + shell(f"{CONVERT} --quantize dynamic-int8")


def run_on_an_old_runtime():
    return run_on("litert@2.14", "model.tflite", IMAGES[0, :1].reshape(1, 96))


def use_an_old_runtime():
    shell(f"{CONVERT} --quantize dynamic-int8")
    with pytest.raises(FailedError, match="'FULLY_CONNECTED' version '12'") as failure:
        run_on_an_old_runtime()
    return str(failure.value)


def use_a_small_arena():
    shell(f"{CONVERT} --target micro")
    # TFLite Micro gives the cause only on the standard error of its process.
    with tempfile.TemporaryFile("w+") as errors, open(os.dup(2), "w") as original:
        os.dup2(errors.fileno(), 2)
        try:
            with pytest.raises(FailedError):
                run_on("micro", "model.tflite", IMAGES[:1], arena_size=8000)
        finally:
            os.dup2(original.fileno(), 2)
        errors.seek(0)
        return errors.read()


def use_the_estimated_arena():
    arena = estimated_arena(shell(f"{CONVERT} --target micro"))
    assert_close(run_on("micro", "model.tflite", IMAGES[:1], arena_size=arena)[0], scores_of(IMAGES[:1]))


def set_input(value):
    def make():
        interpreter = Interpreter("model.tflite")
        interpreter.allocate_tensors()
        with pytest.raises(ValueError) as failure:
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], value)
        return str(failure.value)

    return make


def tokens_minus_mask():
    return call_by_position(Interpreter("model.tflite"), np.float32([[3] * 8, [1] * 8]))[0][0]


def call_in_the_order_of_the_arguments():
    shell(CONVERT)
    assert tokens_minus_mask() == -2


def check_the_order():
    assert tokens_minus_mask() == 2


def is_repeatable():
    interpreter = Interpreter("model.tflite")
    return np.array_equal(*(call_by_position(interpreter, [np.ones((1, 10, 4), np.float32)]) for _ in range(2)))


def fuse_the_lstm():
    shell(f"{CONVERT} --rnn fused --input-shape frames=1,10,4")
    assert not is_repeatable()


def check_the_loop():
    assert is_repeatable()


MISTAKES = {
    "this is a zip archive": Mistake("tensorkiln convert model.keras -o model.tflite"),
    "this is an HDF5 file": Mistake("tensorkiln convert model.h5 -o model.tflite"),
    "the model has no signature": Mistake(CONVERT, "unsigned", "tensorkiln convert with_signature -o model.tflite"),
    "this is a checkpoint": Mistake(convert_a_checkpoint, then=restore_the_checkpoint),
    "the model's weights belong in this folder": Mistake(
        f"mv my_model/variables .; {CONVERT}", then=f"mv variables my_model; {CONVERT}"
    ),
    "this is a gzip archive": Mistake(
        "tar czf model.tar.gz my_model; rm -r my_model; tensorkiln convert model.tar.gz -o model.tflite",
        then=f"tar xf model.tar.gz; {CONVERT}",
    ),
    "there is no input": Mistake(f"{CONVERT} --input-shape input=1,32,32,3"),
    "so it cannot be given": Mistake(f"{CONVERT} --input-shape image=1,3,32,32"),
    "has no known rank": Mistake(CONVERT, "unranked"),
    "every size must be known": Mistake(f"{CONVERT} --target gpu", "any_size", f"{CONVERT} --target gpu {SHAPE}"),
    "has no fixed size": Mistake(
        "tensorkiln compile my_model -o model.o", then=f"tensorkiln compile my_model -o model.o {SHAPE}"
    ),
    "not known before the model runs": Mistake(CONVERT, "any_height"),
    "no conversion to LiteRT's ops is known": Mistake(CONVERT, "determinant"),
    "LiteRT's kernel takes f32, but not f64": Mistake(CONVERT, "in_f64", "tensorkiln convert in_f32 -o model.tflite"),
    "it draws random numbers": Mistake(CONVERT, "augmented"),
    "needs samples of the inputs": Mistake(f"{CONVERT} --quantize int8"),
    "expected the arrays": Mistake(with_samples(CONVERT, images=IMAGES)),
    "expected [samples,": Mistake(with_samples(CONVERT, image=IMAGES.transpose(0, 3, 1, 2))),
    "is zero in every sample": Mistake(
        with_samples("tensorkiln convert vad -o vad.tflite", audio=np.ones((8, 64)), state=np.zeros((8, 8)))
    ),
    "quantizing ruins the model": Mistake(f"{CONVERT} --quantize weight-int4 --calibration samples.npz", "cancelling"),
    "not all of the model can run on integers": Mistake(f"{INT8} --integer-only", "sine"),
    "dB is out of reach": Mistake(f"{INT8} --integer-only --min-snr 90", then=f"{INT8} --min-snr 90"),
    "it is not quantized, and nothing says how to": Mistake(f"{CONVERT} --io-type int8"),
    "the NPU has no floats": Mistake(f"{CONVERT} --target ethos-u", then=f"{INT8} --io-type int8 --target ethos-u"),
    "Accuracy drops after quantization": Mistake(calibrate_on_another_range),
    "The quantized model is slower than the float model": Mistake(use_16_bits, then=check_the_speed),
    "computes no tensors of i64": Mistake(f"{CONVERT} --target gpu", "argmax"),
    "for a result of i64": Mistake(f"{CONVERT} --target micro", "argmax"),
    "floats with smaller weights": Mistake(f"{CONVERT} --target micro --quantize dynamic-int8"),
    "is where memory peaks": Mistake(f"{CONVERT} --target micro --max-ram 16k"),
    "op needs runtime": Mistake(f"{CONVERT} --target litert@2.8", "bitwise"),
    "nothing says how pixels become the input": Mistake(CLASSIFY),
    "labels, but the output": Mistake(f"head -n 9 labels.txt > few.txt; {CLASSIFY} --mean 0 --std 1 --labels few.txt"),
    "Didn't find op for builtin opcode": Mistake(use_an_old_runtime, "dense", run_on_an_old_runtime),
    "Failed to resize buffer": Mistake(use_a_small_arena, then=use_the_estimated_arena),
    "Cannot set tensor: Dimension mismatch": Mistake(set_input(IMAGES)),
    "Cannot set tensor: Got value of type": Mistake(set_input(np.float64(IMAGES[:1]))),
    "The inputs or outputs are in the wrong order": Mistake(
        call_in_the_order_of_the_arguments, "two_inputs", check_the_order
    ),
    "An LSTM gives different results for the same input": Mistake(fuse_the_lstm, "lstm_model", check_the_loop),
}
TROUBLES = {it.words: it for it in troubleshooting.troubles() if it.topic not in manual.TORCH_TOPICS}


@pytest.mark.parametrize("words", TROUBLES | MISTAKES)
def test_trouble(words):
    troubleshooting.make_and_cure(TROUBLES[words], MISTAKES[words])
