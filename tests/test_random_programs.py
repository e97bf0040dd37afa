"""Random programs in each dialect give NumPy's results before and after every pipeline."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from harness import RESOLVERS, RefusedError, call_by_position, run, tensorkiln
from random_programs import DIALECTS, program, stateful_model

# Programs on which a conversion or LiteRT has been wrong.
FINDINGS = {
    "tf": [245],
    "tf_device": [170],
    "stablehlo": [257, 1151],
    "tfl": [56, 205, 1920],
    "stateful": [290, 646, 825],
}
FIRST = int(os.environ.get("FIRST_RANDOM_PROGRAM", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("RANDOM_PROGRAMS", 200)) // len(DIALECTS))
# What takes a dialect to one that `convert` reads.
PREPARATIONS = {
    "tf_executor": ["--tf-executor-island-coarsening", "--tf-executor-break-up-islands"],
    "tf_device": [
        "--tf-launch-to-device-attribute",
        "--tf-device-cluster-formation",
        "--tf-launch-to-device-attribute",
    ],
}
# These may refuse a program, but must not change its results.
CONSTRAINTS = [["--target", "gpu"], ["--target", "micro"], ["--target", "litert@2.7"], ["--rnn", "unrolled"]]


def compare_results(route, results, expected, largest):
    for found, wanted in zip(results, expected, strict=True):
        is_alike = (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if not (is_alike and np.abs(found - wanted).max() <= 1e-4 * largest):
            raise ValueError(f"{route} gives other results")


def check(dialect, seed, folder):
    text, inputs, expected, largest = program(dialect, seed)
    folder.mkdir()
    source = folder / "source.mlir"
    source.write_text(text)

    def compare(route, results):
        compare_results(route, results, expected, largest)

    def interpret(path):
        compare(f"{path.name} on the interpreter", run(folder, path, *inputs).values())

    def written(command, path, name, *flags):
        tensorkiln(command, path, "-o", folder / name, *flags)
        return folder / name

    def run_converted(path, name, *flags):
        converted = written("convert", path, f"{name}.tflite", *flags)
        for resolver in RESOLVERS:
            interpreter = Interpreter(model_path=str(converted), experimental_op_resolver_type=resolver)
            compare(f"{converted.name} on LiteRT, {resolver.name}", call_by_position(interpreter, inputs))
        return converted

    interpret(source)
    if dialect in PREPARATIONS:
        source = written("opt", source, "prepared.mlir", *PREPARATIONS[dialect])
    shapes = [f"--input-shape={at}={','.join(map(str, it.shape))}" for at, it in enumerate(inputs)]
    try:
        interpret(run_converted(source, "plain"))
    except RefusedError as refusal:
        # Axes can be merged for such a kernel only if their sizes are known.
        if "?" not in text or "broadcasts at most" not in str(refusal):
            raise
        interpret(run_converted(source, "sized", *shapes))
    artifact = written("convert", source, "artifact.mlirbc", "--to", "stablehlo", *shapes)
    interpret(artifact)
    run_converted(artifact, "from_artifact")
    for flag, value in CONSTRAINTS:
        try:
            run_converted(source, value, flag, value, *shapes)
        except RefusedError as refusal:
            if "does not fit" not in str(refusal):
                raise


def check_stateful(seed, folder):
    text, calls, largest = stateful_model(seed)
    folder.mkdir()
    source, converted = folder / "source.mlir", folder / "model.tflite"
    source.write_text(text)
    try:
        tensorkiln("convert", source, "-o", converted)
    except RefusedError as refusal:
        if "?" in text and "broadcasts at most" in str(refusal):
            return
        raise
    for resolver in RESOLVERS:
        interpreter = Interpreter(model_path=str(converted), experimental_op_resolver_type=resolver)
        for call in calls:
            found = interpreter.get_signature_runner(call.signature)(**call.inputs)
            route = f"{call.signature} on LiteRT, {resolver.name}"
            compare_results(route, [found[name] for name in call.outputs], call.outputs.values(), largest)


def check_each(check, seeds, folder):
    def faults(seed):
        try:
            check(seed, folder / str(seed))
        except (AssertionError, RefusedError, RuntimeError, ValueError) as fault:
            return [f"{folder / str(seed)}: {fault}"]
        return []

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = [fault for listed in pool.map(faults, seeds) for fault in listed]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_pipeline_keeps_the_results(dialect, tmp_path):
    check_each(partial(check, dialect), {*SEEDS, *FINDINGS.get(dialect, [])}, tmp_path)


def test_signatures_share_their_variables(tmp_path):
    check_each(check_stateful, {*SEEDS, *FINDINGS.get("stateful", [])}, tmp_path)
