import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# On some Intel processors TensorFlow turns on oneDNN, whose fusions can be wrong: max(x, 1.5 * x) becomes a leaky ReLU.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import pytest

pytest.register_assert_rewrite("harness", "manual", "networks", "troubleshooting", "xla")
