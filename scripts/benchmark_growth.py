"""Prints how time and memory grow when a program has ten times the ops, for each shape of program."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

BINARY = os.environ.get("TENSORKILN", str(Path(__file__).parent.parent / "target/release/tensorkiln"))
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


def measure(lines: Iterator[str]) -> tuple[float, float]:
    """The seconds of the quickest of three conversions, and the megabytes of one."""
    with tempfile.TemporaryDirectory() as folder:
        model, peak = Path(folder) / "model", Path(folder) / "peak"
        with model.open("w") as file:
            file.writelines(line + "\n" for line in lines)
        # A child of Python would count this process's memory as its own.
        command = ["/usr/bin/time", "-f%M", f"-o{peak}", BINARY, "convert", str(model), "-o", os.devnull]
        times = []
        for _ in range(3):
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            times.append(time.perf_counter() - start)
        return min(times), int(peak.read_text()) / 1024


def main(scale: float) -> None:
    print("| Program | Count | Time, s | Peak MB | Ten times the count: time | Memory |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (program, full) in SHAPES.items():
        count = int(full * scale) if full > 10_000 else full
        small, large = (measure(program(it)) for it in (count, 10 * count))
        ratios = " | ".join(f"{b / a:.1f}" for a, b in zip(small, large, strict=True))
        print(f"| {name} | {10 * count:,} | {large[0]:.2f} | {large[1]:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1.0)
