"""Bundles for `--target gpu` on LiteRT-LM's GPU backend. It needs a Vulkan driver, as `tests/sweep_gpu.py` says.

Run it alone. While another process uses lavapipe, that backend now and then gets a step wrong, whoever made the bundle.
"""

import decoders
import litert_lm
import pytest
from test_families import CASES

PROMPT = decoders.TEXT[:500]


def scores(bundle, backend=None):
    """The log-probability of each token of some text that follows the prompt."""
    with decoders.engine(bundle, backend) as engine, engine.create_session(apply_prompt_template=False) as session:
        session.run_prefill([PROMPT])
        return session.run_text_scoring([decoders.TEXT[500:600]], store_token_lengths=True).token_scores[0]


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_scores_a_text_as_the_cpu_does(tmp_path, case):
    family, config = CASES[case]
    decoders.save(tmp_path, family, **config)
    bundle, _ = decoders.convert(tmp_path, "--target", "gpu", "--context-length", 256)
    assert scores(bundle, litert_lm.Backend.GPU()) == pytest.approx(scores(bundle), abs=0.02)


@pytest.mark.parametrize("mode", ["float16", "dynamic-int8", "weight-int4"])
def test_the_gpu_reads_quantized_weights_as_the_cpu_does(tmp_path, mode):
    decoders.save(tmp_path, tie_word_embeddings=True, initializer_range=0.08)
    bundle, _ = decoders.convert(tmp_path, "--target", "gpu", "--context-length", 256, "--quantize", mode)
    assert scores(bundle, litert_lm.Backend.GPU()) == pytest.approx(scores(bundle), abs=0.15)
