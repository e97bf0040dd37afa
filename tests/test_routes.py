"""The same small network from each TensorFlow and JAX front end, through each command and output."""

import tensorflow as tf
import tensorkiln as package
from graphs import save
from harness import assert_close, values


def test_a_model_whose_outputs_do_not_start_at_0_can_be_called(tmp_path):
    path = save(tmp_path, lambda x: (x + 1, x * 2), [tf.TensorSpec([3], name="x")])
    assert_close(package.convert(path, outputs="output_1")(values(3)), values(3) * 2)
