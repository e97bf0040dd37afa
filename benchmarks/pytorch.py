"""PyTorch models beside litert-torch, as `.pt2` files and as ONNX files."""

from functools import cache, partial

from . import comparison, cost, page, pytorch_models


@cache
def peer(name: str) -> cost.Cost | None:
    log = pytorch_models.exported(name) / "theirs.log"
    return cost.of_peer(partial(pytorch_models.with_litert_torch, name), log)


def measure(file: str, name: str) -> comparison.Result:
    folder = pytorch_models.exported(name)
    ours = cost.of_conversion(folder / file, folder / "ours.tflite", runs=3)
    return comparison.judge(f"`{name}`", folder, ours, peer(name))


def table(file: str) -> str:
    return comparison.table(measure(file, name) for name in pytorch_models.MODELS)


if __name__ == "__main__":
    page.publish("pytorch", table("model.pt2"), "The same models from `torch.onnx.export`:", table("model.onnx"))
