"""The real MediaPipe Tasks, and its reader and writer of model metadata. It is installed apart, when first used."""

import functools
import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import flatbuffers
import numpy as np
from crafted import unpack
from runtimes import FailedError, installed

# Later releases report their use over the network.
PACKAGE = "mediapipe==0.10.35"


@functools.cache
def _child():
    command = [sys.executable, Path(__file__).with_name("mediapipe_child.py")]
    environment = os.environ | {"PYTHONPATH": str(installed(PACKAGE))}
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run_task(task, path, *inputs):
    """A result for each image, text, or list of samples with their rate."""
    # The child has another NumPy.
    plain = [(it.tobytes(), it.shape) if isinstance(it, np.ndarray) else it for it in inputs]
    child = _child()
    pickle.dump((task, str(path), plain), child.stdin)
    child.stdin.flush()
    if not child.stdout.peek(1):
        _child.cache_clear()
        raise FailedError(f"the process ended with {child.wait()}")
    answer = pickle.load(child.stdout)
    if isinstance(answer, str):
        raise FailedError(answer)
    return answer


@functools.cache
def metadata_schema():
    path = installed(PACKAGE) / "mediapipe/tasks/metadata/metadata_schema_py_generated.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def packed(metadata):
    builder = flatbuffers.Builder()
    builder.Finish(metadata.Pack(builder), b"M001")
    return bytes(builder.Output())


def stored_metadata(path):
    model = unpack(path)
    (entry,) = (entry for entry in model.metadata if entry.name == b"TFLITE_METADATA")
    return bytes(model.buffers[entry.buffer].data)


def read_metadata(path):
    schema = metadata_schema()
    return schema.ModelMetadataT.InitFromObj(schema.ModelMetadata.GetRootAs(stored_metadata(path)))
