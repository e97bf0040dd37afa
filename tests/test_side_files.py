"""The files beside the model replace only their own kind, and appear all together or not at all."""

import resource
import signal
import subprocess

import pytest
import tensorflow as tf
from graphs import save
from harness import BINARY, RefusedError, values
from quantized import quantize, samples_of

FLAGS = ["--c-array", "--op-resolver", "--report", "--save-recipe", "--save-statistics"]
OTHERS = [
    b"int main(void) { return 0; }\n",
    b"<!doctype html>\n",
    b'[{"regex": "", "operation": "*", "algorithm_key": "no_quantize"}]',
    b'{"format": 1, "tensors": []}',
    b"\xff\x00",
]


@pytest.fixture
def dense(tmp_path):
    return save(tmp_path, lambda x: x @ values(64, 32), [tf.TensorSpec([1, 64], name="x")])


@pytest.mark.parametrize("flag", FLAGS)
def test_only_an_own_file_is_replaced(flag, dense, tmp_path):
    def convert():
        quantize(dense, "int8", "--target", "micro", flag, tmp_path / "side", x=samples_of(1, 64))

    convert()
    own = (tmp_path / "side").read_bytes()
    (tmp_path / "side").write_bytes(own.replace(b"\n", b"\r\n"))
    convert()
    assert (tmp_path / "side").read_bytes() == own
    for other in OTHERS:
        (tmp_path / "side").write_bytes(other)
        with pytest.raises(RefusedError, match="side: this would overwrite"):
            convert()
        assert (tmp_path / "side").read_bytes() == other


@pytest.mark.parametrize("room", [1_000, 12_000])
def test_a_full_disk_leaves_every_earlier_file(room, dense, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    flags = ["--save-recipe", tmp_path / "recipe.json", "--c-array", tmp_path / "model.c"]
    output = quantize(dense, "float16", *flags).path
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
    command = [BINARY, "convert", dense, "-o", output, "--quantize", "weight-int8", *flags]
    assert subprocess.run(command, preexec_fn=limit, capture_output=True).returncode == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before
