"""`tensorkiln.convert` on live modules, and the interface of `litert_torch`."""

import pytest
import tensorkiln
import torch
from harness import assert_all_close, assert_close
from programs import Function, arrays, floats, ports
from tensorkiln import litert_torch
from torch import nn

X = floats(2, 4)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)

    def forward(self, x, gate=None):
        return self.layer(x) if gate is None else (self.layer(x) * gate, gate.sum())


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.total.add_(x.sum(0)) * 1


def test_a_module_and_its_export_give_one_file():
    module = Gate().eval()
    content = tensorkiln.convert(module, (X,), verify=True)
    assert (
        content == tensorkiln.convert(torch.export.export(module, (X,)), verify=True) == tensorkiln.convert(module, X)
    )
    assert_close(content(X), arrays(module(X))[0])


def test_keywords_and_dynamic_shapes():
    module, rows = Gate().eval(), torch.export.Dim("rows")
    shapes = {"x": {0: rows}, "gate": {0: rows}}
    model = tensorkiln.convert(module, (X,), {"gate": floats(2, 1)}, dynamic_shapes=shapes, verify=True)
    assert_all_close(model(floats(5, 4), gate=floats(5, 1)), arrays(module(floats(5, 4), floats(5, 1))))


def test_verify_compares_with_pytorch_itself():
    module = Function(lambda x: x * (2 if torch.compiler.is_exporting() else 3))
    with pytest.raises(tensorkiln.ConverterError, match="PyTorch"):
        tensorkiln.convert(module, (X,), verify=True)


def test_verify_leaves_the_state_of_the_module_alone():
    module = Counter()
    model = tensorkiln.convert(module, (X,), verify=True)
    assert not module.total.any()
    for _ in range(3):
        assert_close(model(X), module(X).numpy())


def test_verify_with_other_shapes_layouts_and_types():
    module, image = nn.Conv2d(3, 4, 3).eval(), floats(2, 3, 8, 8)
    options = {"dynamic_shapes": ({0: torch.export.Dim.AUTO},), "input_shapes": {"input": [3, 3, 8, 8]}, "verify": True}
    samples = floats(12, 8, 8, 3)
    model = tensorkiln.convert(module, (image,), channels_last="input", quantize="int8", calibration=samples, **options)
    assert_close(model(samples[:3]), arrays(module(samples[:3].movedim(-1, 1)))[0], atol=0.05)


def test_signatures_share_the_state_that_their_modules_share():
    counter = Counter()
    peek = Function(lambda counter, x: counter.total + x, counter)
    model = tensorkiln.convert({"add": (counter, (X,)), "peek": (peek, (X[0],))}, verify=True)
    for _ in range(2):
        assert_close(model(X, signature_name="add"), counter(X).numpy())
        assert_close(model(X[0], signature_name="peek"), peek(X[0]).numpy())


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((Gate(),), ValueError, "needs example inputs"),
        ((Gate(), (floats(2, 5),)), tensorkiln.ConverterError, "Gate: PyTorch cannot export it"),
        ((nn.Dropout(), (X,)), tensorkiln.ConverterError, "module Dropout.*training mode"),
    ],
)
def test_mistakes(arguments, error, cause):
    with pytest.raises(error, match=f"(?s){cause}"):
        tensorkiln.convert(*arguments)


def test_a_script_for_litert_torch(tmp_path):
    module, gate = Gate().eval(), floats(2, 1)
    litert_torch.convert(module, (X,), {"gate": gate}).export(tmp_path / "gate.tflite")
    model = litert_torch.load(tmp_path / "gate.tflite")
    assert ports(model) == [["args_0", "gate"], ["output_0", "output_1"]]
    assert_all_close(model(X, gate=gate.numpy()), arrays(module(X, gate)))


def test_signatures_as_litert_torch_adds_them():
    module = Gate().eval()
    model = litert_torch.signature("one", module, (X[:1],)).signature("relu", nn.ReLU(), (X,)).convert(module, (X,))
    assert_close(model(X[:1], signature_name="one"), arrays(module(X[:1]))[0])
    assert_close(model(X, signature_name="relu"), X.relu().numpy())
    assert_close(model(X), arrays(module(X))[0])


def test_channels_last_as_litert_torch_asks_for_it():
    module, image = nn.Conv2d(3, 4, 3).eval(), floats(1, 8, 9, 3)
    model = litert_torch.convert(litert_torch.to_channel_last_io(module, args=[0], outputs=[0]), (image,))
    assert_close(model(image), arrays(module(image.movedim(-1, 1)).movedim(1, -1))[0])
