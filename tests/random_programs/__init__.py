"""Seeded random programs as MLIR text in each dialect, with the results that NumPy gives."""

from .grower import Grower
from .stablehlo import Stablehlo
from .stateful import Stateful
from .tensorflow import Device, Executor, Tensorflow
from .tflite import Tflite

DIALECTS = {"tf": Tensorflow, "tf_executor": Executor, "tf_device": Device, "stablehlo": Stablehlo, "tfl": Tflite}


def program(dialect, seed):
    """Gives the text of a function `main`, its inputs, its results, and the largest magnitude on the way."""
    return Grower(DIALECTS[dialect], f"{dialect} {seed}").program()


def stateful_model(seed):
    """Gives the text of a SavedModel, the calls to make in their order, and the largest magnitude on the way."""
    return Stateful(f"stateful {seed}").module()
