"""How time and memory grow when a program has ten times the operators, for each shape of program."""

import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from . import cost, page

T = "tensor<1x8xf32>"
FUNCTIONS = ["Tanh", "Sin", "Abs", "Sigmoid"]


def function(name: str, body: Iterator[str], last: int, visibility: str = "") -> Iterator[str]:
    yield f"func.func {visibility} @{name}(%0: {T}) -> {T} {{"
    yield from body
    yield f"return %{last} : {T} }}"


def unary(at: int, kind: str) -> str:
    return f'%{at + 1} = "tf.{kind}"(%{at}) : ({T}) -> {T}'


def call(at: int, callee: str) -> str:
    return f"%{at + 1} = func.call @{callee}(%{at}) : ({T}) -> {T}"


def chain(count: int) -> Iterator[str]:
    return function("main", (unary(at, FUNCTIONS[at % 4]) for at in range(count)), count)


def graph_chain(count: int) -> Iterator[str]:
    yield 'node { name: "n0" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }'
    yield 'attr { key: "shape" value { shape { dim { size: 1 } dim { size: 8 } } } } }'
    for at in range(count):
        yield f'node {{ name: "n{at + 1}" op: "{FUNCTIONS[at % 4]}" input: "n{at}"'
        yield 'attr { key: "T" value { type: DT_FLOAT } } }'


def stablehlo_chain(count: int) -> Iterator[str]:
    kinds = ["tanh", "sine", "abs", "logistic"]
    return function("main", (f"%{at + 1} = stablehlo.{kinds[at % 4]} %{at} : {T}" for at in range(count)), count)


def shared_constant(count: int) -> Iterator[str]:
    def body() -> Iterator[str]:
        yield f'%c = "tf.Const"() {{value = dense<[[1., 2., 3., 4., 5., 6., 7., 8.]]> : {T}}} : () -> {T}'
        for at in range(count):
            yield f'%{at + 1} = "tf.{["AddV2", "Minimum", "Mul", "Sub"][at % 4]}"(%{at}, %c) : ({T}, {T}) -> {T}'

    return function("main", body(), count)


def called_in_turn(count: int) -> Iterator[str]:
    yield from function("main", (call(at, f"f{at}") for at in range(count)), count)
    for at in range(count):
        yield from function(f"f{at}", iter([unary(0, FUNCTIONS[at % 4])]), 1, "private")


def nested_calls(count: int) -> Iterator[str]:
    yield from function("main", iter([call(0, "f0")]), 1)
    for at in range(count):
        inner = call(1, f"f{at + 1}") if at + 1 < count else unary(1, "Neg")
        yield from function(f"f{at}", iter([unary(0, FUNCTIONS[at % 4]), inner]), 2, "private")


def signatures(count: int) -> Iterator[str]:
    for at in range(count):
        yield from function(f"f{at}", iter([unary(0, FUNCTIONS[at % 4])]), 1)


SHAPES: dict[str, tuple[Callable[[int], Iterator[str]], int]] = {
    "A chain of `tf` ops": (chain, 100_000),
    "A chain of StableHLO ops": (stablehlo_chain, 100_000),
    "A chain of nodes in a GraphDef": (graph_chain, 100_000),
    "Users of one constant": (shared_constant, 10_000),
    "Functions, called in turn": (called_in_turn, 1000),
    "Functions that call each other": (nested_calls, 1000),
    "Public functions": (signatures, 1000),
}


def measure(lines: Iterator[str]) -> cost.Cost:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        with model.open("w") as file:
            file.writelines(line + "\n" for line in lines)
        return cost.of_conversion(model, Path(os.devnull), runs=3)


def rows() -> Iterator[page.Row]:
    for name, (program, count) in SHAPES.items():
        small = measure(program(count))
        large = measure(program(10 * count))
        yield [name, 10 * count, *large, large.seconds / small.seconds, large.megabytes / small.megabytes]


if __name__ == "__main__":
    header = ["Program", "Count", "Time, s", "Peak MB", "Time over a tenth's", "Memory over a tenth's"]
    page.publish("growth", page.table(header, rows()))
