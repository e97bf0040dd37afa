"""The manual's pages and troubleshooting entries for ONNX."""

import manual
import numpy as np
import onnx
import pytest
import troubleshooting
from harness import values
from troubleshooting import Mistake

CLASSIFIER = """
<ir_version: 10, opset_import: ["" : 20, "ai.onnx.ml": 1]>
classifier (float[batch, 3, 16, 16] image) => (float[batch, 10] scores) {
    features = Conv(image, filters)
    pooled = GlobalMaxPool(features)
    logits = Flatten(pooled)
    scores = Softmax(logits)
}"""
OLD = '<ir_version: 3, opset_import: ["" : 6]> old (float[4] x) => (float[4] y) { y = Relu(x) }'
CONVERT = "tensorkiln convert model.onnx -o model.tflite"


def save(text=CLASSIFIER, **options):
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values(10, 3, 3, 3) / 4, "filters"))
    onnx.save(model, "model.onnx", **options)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save()
    onnx.save(onnx.parser.parse_model(OLD), "old.onnx")
    np.savez("samples.npz", image=np.random.default_rng(0).random((100, 3, 16, 16), np.float32))


@pytest.mark.parametrize("page", manual.ONNX_PAGES)
def test_page(page):
    assert "verified" in manual.follow(page)


def convert_an_unknown_operator():
    save(CLASSIFIER.replace("Softmax", "ai.onnx.ml.Normalizer"))
    return manual.shell(CONVERT, status=1)


def convert_without_the_data():
    save(save_as_external_data=True, location="model.onnx.data")
    return manual.shell(f"mv model.onnx.data elsewhere; {CONVERT}", status=1)


MISTAKES = {
    "cut the graph around it": Mistake(convert_an_unknown_operator),
    "the oldest known is 7": Mistake(
        "tensorkiln convert old.onnx -o model.tflite", then="tensorkiln convert upgraded.onnx -o model.tflite"
    ),
    "its data file ... cannot be read": Mistake(
        convert_without_the_data, then=f"mv elsewhere model.onnx.data; {CONVERT}"
    ),
    "this is a Git LFS pointer": Mistake(
        f"mv model.onnx real; echo 'version https://git-lfs.github.com/spec/v1' > model.onnx; {CONVERT}",
        then=f"mv real model.onnx; {CONVERT}",
    ),
}
TROUBLES = troubleshooting.under("ONNX")


@pytest.mark.parametrize("words", TROUBLES | MISTAKES)
def test_trouble(words):
    troubleshooting.make_and_cure(TROUBLES[words], MISTAKES[words])
