"""Files as people have them, files that are large, and writing that goes wrong."""

import contextlib
import os
import pty
import resource
import shutil
import signal
import subprocess
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from graphs import check_saved_model, freeze, save
from harness import BINARY, ROOT, Converted, RefusedError, tensorkiln, values

EXAMPLE = ROOT / "examples/tiny_convnet"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def converted(folder, model, *flags):
    tensorkiln("convert", model, "-o", folder / "out.tflite", *flags)
    return (folder / "out.tflite").read_bytes()


def test_the_latest_of_numbered_versions_is_taken(tmp_path):
    save(tmp_path, tf.sin, [tf.TensorSpec([1])]).rename(tmp_path / "9")
    shutil.copytree(EXAMPLE, tmp_path / "10")
    (tmp_path / "11").mkdir()
    assert "latest: 10" in tensorkiln("convert", tmp_path, "-o", tmp_path / "latest.tflite")
    assert (tmp_path / "latest.tflite").read_bytes() == converted(tmp_path, EXAMPLE)


def test_spaces_accents_and_no_leave_to_write(tmp_path):
    model = shutil.copytree(EXAMPLE, tmp_path / "mon modèle v1.2")
    for path in [*model.rglob("*"), model]:
        path.chmod(0o555)
    assert converted(tmp_path, model) == converted(tmp_path, EXAMPLE)


def test_names_with_spaces_and_accents(tmp_path):
    path = save(tmp_path, lambda x: {"café au lait": tf.sin(x)}, [tf.TensorSpec([None], name="x")])
    check_saved_model(path, [{"x": values(3)}], "--outputs", "café au lait")


@pytest.mark.parametrize(
    "flags",
    [
        ["--inputs", "image{}"],
        ["--outputs", "scores{}"],
        ["--input-shape", "image{}=2,28,28,1"],
        ["--channels-last", "image{}"],
    ],
)
@pytest.mark.parametrize("is_text", [False, True])
def test_the_first_output_of_a_name_goes_without_saying(flags, is_text, tmp_path):
    model = EXAMPLE
    if is_text and flags[0] not in ("--inputs", "--outputs"):
        model = tmp_path / "model.mlir"
        tensorkiln("opt", EXAMPLE, "-o", model)
    plain, numbered = (converted(tmp_path, model, *(it.format(end) for it in flags)) for end in ("", ":0"))
    assert plain == numbered


@pytest.mark.parametrize("is_graph", [False, True])
def test_text_from_windows(is_graph, tmp_path):
    path, flags, _ = freeze(tmp_path, lambda x: tf.tanh(x @ values(3, 2)), [values(1, 3)])
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    text, flags = (str(graph), flags) if is_graph else (tensorkiln("opt", path, *flags), [])
    (tmp_path / "text").write_text(text)
    wanted = converted(tmp_path, tmp_path / "text", *flags)
    (tmp_path / "text").write_text(text, "utf-8-sig", newline="\r\n")
    assert converted(tmp_path, tmp_path / "text", *flags) == wanted
    (tmp_path / "text").write_text(text, "utf-16")
    with pytest.raises(RefusedError, match="UTF-16"):
        converted(tmp_path, tmp_path / "text", *flags)


@pytest.mark.parametrize(
    "name", ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"]
)
def test_a_git_lfs_pointer_is_named(name, tmp_path):
    model = shutil.copytree(EXAMPLE, tmp_path / "model")
    (model / name).write_bytes(POINTER)
    with pytest.raises(RefusedError, match=f"{name}: this is a Git LFS pointer"):
        converted(tmp_path, model)


@pytest.mark.parametrize("compression, kind", [("", "tar"), ("gz", "gzip"), ("bz2", "bzip2"), ("xz", "xz")])
def test_an_archive_is_named(compression, kind, tmp_path):
    with tarfile.open(tmp_path / "archive", f"w:{compression}") as archive:
        archive.add(EXAMPLE, "model")
    with pytest.raises(RefusedError, match=f"{kind} archive"):
        converted(tmp_path, tmp_path / "archive")


def dense_layers(folder, count):
    """Layers of 256 MiB each, in a few lines. The one at `at` multiplies the mean by `at + 1`."""
    row, matrix = "tensor<1x8192xf32>", "tensor<8192x8192xf32>"
    lines = [f"func.func @main(%0: {row}) -> {row} {{"]
    for at in range(count):
        lines.append(f'%w{at} = "tf.Const"() {{value = dense<{(at + 1) / 8192:.13f}> : {matrix}}} : () -> {matrix}')
        lines.append(f'%{at + 1} = "tf.MatMul"(%{at}, %w{at}) : ({row}, {matrix}) -> {row}')
    (folder / "layers.mlir").write_text("\n".join([*lines, f"return %{count} : {row} }}"]))
    return folder / "layers.mlir"


def peak_megabytes(folder, *arguments):
    """A child of this process would count our memory as its own, so a shell reads it off."""
    script = '"$@" >/dev/null & while grep VmHWM /proc/$!/status; do sleep 0.01; done 2>/dev/null; wait $!'
    done = subprocess.run(["sh", "-c", script, "-", BINARY, *arguments], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.split()[-2]) / 1024


def test_weights_past_two_gigabytes_lie_outside_the_flatbuffer(tmp_path):
    first, second = tmp_path / "first.tflite", tmp_path / "second.tflite"
    try:
        assert peak_megabytes(tmp_path, "convert", dense_layers(tmp_path, 9), "-o", first) < 300
        assert peak_megabytes(tmp_path, "convert", first, "-o", second) < 300
        assert first.stat().st_size == second.stat().st_size > 9 << 28
        interpreter = Interpreter(model_path=str(second))
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.ones((1, 8192), np.float32))
        interpreter.invoke()
        np.testing.assert_allclose(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), 362_880, 1e-3)
        assert peak_megabytes(tmp_path, "convert", first, "-o", second, "--quantize", "weight-int4") < 300
        assert "buffer_location" not in [
            it.name.decode() for it in Converted(second.rename(tmp_path / "4")).model.metadata
        ]
    finally:
        for path in tmp_path.iterdir():
            path.unlink()


def written_bytes(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[3])


@pytest.mark.parametrize("fault", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL, "full"])
def test_a_fault_while_writing_leaves_only_the_earlier_file(fault, tmp_path):
    def prepare():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        if fault == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    model, output = dense_layers(tmp_path, 30), tmp_path / "out.tflite"
    output.write_text("earlier")
    command = [BINARY, "convert", model, "-o", output]
    process = subprocess.Popen(command, preexec_fn=prepare, restore_signals=False, stderr=subprocess.PIPE, text=True)
    if fault == "full":
        assert "out.tflite: cannot write it" in process.communicate()[1]
    else:
        while process.poll() is None and not written_bytes(process):
            time.sleep(0.001)
        process.send_signal(fault)
    assert process.wait() == (1 if fault == "full" else -fault)
    assert (sorted(tmp_path.iterdir()), output.read_text()) == ([model, output], "earlier")


def test_a_closed_pipe(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    for output, status in (tmp_path / "out.tflite", 0), ("/dev/stdout", 1):
        done = subprocess.run([BINARY, "convert", EXAMPLE, "-o", output], stdout=writer, stderr=subprocess.PIPE)
        assert (done.returncode, b"panicked" in done.stderr) == (status, False)
    assert [it.name for it in tmp_path.iterdir()] == ["out.tflite"]


def test_long_work_shows_progress_on_a_terminal(tmp_path):
    """The output is a pipe that nobody reads, so the work lasts until the bar has been seen."""
    os.mkfifo(tmp_path / "pipe")
    unread, (screen, terminal) = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), pty.openpty()
    command = [BINARY, "convert", dense_layers(tmp_path, 1), "-o", tmp_path / "pipe"]
    process = subprocess.Popen(["timeout", "60", *command], stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while b"writing" not in shown:
            shown += os.read(screen, 1024)
    os.close(unread)
    process.wait()
    assert b"writing" in shown
