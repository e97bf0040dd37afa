"""The dialect in examples/dsp-dialect, from its own `opt` to LiteRT."""

import subprocess

import numpy as np
import tensorflow as tf
from harness import ROOT, Converted, values

CRATE = ROOT / "examples/dsp-dialect"


def test_the_lowered_program_runs_on_litert(tmp_path):
    source, lowered = CRATE / "loudness.mlir", tmp_path / "lowered.mlir"
    subprocess.run([ROOT / "target/debug/dsp-opt", source, "--canonicalize", "--dsp-to-tfl", "-o", lowered], check=True)
    frames = values(3, 8)
    tapered = frames * 10 ** (6 / 20) * tf.signal.hann_window(8).numpy()
    Converted(lowered).check_by_position([frames], [10 * np.log10(tapered**2 + 1e-10)])
