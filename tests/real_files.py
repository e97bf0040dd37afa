"""Takes real .tflite files through every command and target, and counts what is right, refused and wrong.

    .venv/bin/python tests/real_files.py FOLDER_OR_FILE... --pictures FOLDER [--steps run,micro]

The original file on a real runtime says what is right. Where no runtime here runs it, as for a file that was compiled
for an NPU, a result is counted as not judged. The exit status is 1 if anything is wrong.
"""

import argparse
import contextlib
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from harness import BINARY
from quantized import decibels
from runtimes import FailedError, Runtime, estimated_arena
from scipy.optimize import linear_sum_assignment
from vela import listed_for_cpu, vela

DTYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
SAMPLES = 4
# Two sound ways to compute one model agree this well in floats, and this well on integers.
FLOAT_DECIBELS, INTEGER_DECIBELS = 40, 15
# Weights that are rounded anew leave a model's integers only near what they were.
REGRIDDED_DECIBELS = 6
# LiteRT's own kernels disagree about up to 3% of a segmenter's labels.
LABEL_POINTS = 3


class RefusedError(Exception):
    """The command gave a message and wrote nothing."""


class WrongError(Exception):
    """The command crashed, or what it gave is wrong."""


class UnjudgedError(Exception):
    """No runtime here runs the original."""


def expect(holds, problem):
    if not holds:
        raise WrongError(problem)


def ports(path):
    graph = schema.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs[0]
    return [[graph.tensors[at] for at in ([] if side is None else side)] for side in (graph.inputs, graph.outputs)]


def has_channels_in_a_product(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph, codes = model.subgraphs[0], [code.builtinCode for code in model.operatorCodes or []]
    products = [op for op in graph.operators or [] if codes[op.opcodeIndex] == schema.BuiltinOperator.BATCH_MATMUL]
    scales = [graph.tensors[op.inputs[1]].quantization for op in products]
    return any(it and it.scale is not None and len(it.scale) > 1 for it in scales)


def mapping(port):
    scales = port.quantization and port.quantization.scale
    is_quantized = scales is not None and len(scales) and scales[0] and "int" in DTYPES[port.type]
    return (float(scales[0]), int(port.quantization.zeroPoint[0])) if is_quantized else None


def real(values, ports):
    def one(value, port):
        scale, zero = mapping(port) or (1, 0)
        return (value.astype(np.float64) - zero) * scale

    return [one(*pair) for pair in zip(values, ports, strict=True)]


def paired(given, wanted):
    """A detector's boxes, classes and scores in the order of `wanted`, since rows of like scores swap places."""
    rows = [np.column_stack([it[0] for it in side[:3]]) for side in (wanted, given)]
    _, order = linear_sum_assignment(((rows[0][:, None] - rows[1]) ** 2).sum(-1))
    return [*(it[:, order] for it in given[:3]), *given[3:]]


def sample(port, picture, random):
    """Photographs for images, and noise for the rest. Integers without a scale may be indices."""
    shape, dtype = () if port.shape is None else tuple(port.shape), DTYPES[port.type]
    if dtype == "string":
        return np.full(shape, b"a few words")
    levels = np.clip(random.normal(0.5, 0.15, shape), 0, 1)
    if len(shape) == 4 and shape[3] in (1, 3) and min(shape[1:3]) >= 28:
        rows, columns = (np.arange(shape[axis + 1]) * picture.shape[axis] // shape[axis + 1] for axis in (0, 1))
        levels = np.broadcast_to(picture[rows][:, columns, : shape[3]] / 255, shape)
    if dtype in ("int8", "uint8", "int16"):
        limits = np.iinfo(dtype)
        return np.asarray(limits.min + levels * (limits.max - limits.min)).astype(dtype)
    return np.asarray(2 * levels - 1 if "float" in dtype else levels > 0.5).astype(dtype)


class Trial:
    """One file, with a method for each step."""

    def __init__(self, path, folder, pictures, runtimes):
        self.path, self.folder, self.runtimes = Path(shutil.copy(path, folder / "model.tflite")), folder, runtimes
        self.output = folder / "written.tflite"
        inputs, self.outputs = ports(self.path)
        random = np.random.default_rng(0)
        self.samples = [[sample(port, picture, random) for port in inputs] for picture in pictures]
        self.inputs = self.samples[0]
        self.is_quantized = any(
            mapping(tensor) for tensor in schema.ModelT.InitFromPackedBuf(path.read_bytes()).subgraphs[0].tensors or []
        )
        self.is_detector = b"TFLite_Detection" in path.read_bytes()
        self.answers = {}
        for name in ("litert", "xnnpack", "micro"):
            if name != "micro" or not self.answers or self.is_detector:
                with contextlib.suppress(FailedError):
                    self.answers[name] = runtimes[name].run(self.path, self.inputs)
        # LiteRT takes a BATCH_MATMUL of 16-bit activations with a scale per channel, and writes only zeros.
        if self.answers and has_channels_in_a_product(path):
            self.answers = {name: it for name, it in self.answers.items() if any(map(np.any, it))}

    def command(self, *arguments):
        self.output.unlink(missing_ok=True)
        done = subprocess.run([BINARY, *arguments], capture_output=True, text=True, errors="replace", timeout=900)
        if done.returncode == 1 and not self.output.exists():
            raise RefusedError(done.stderr)
        expect(not done.returncode, f"exit {done.returncode}: {done.stderr}")
        return done.stdout

    def write(self, *flags):
        return self.command("convert", self.path, "-o", self.output, *flags)

    def home(self):
        """The first runtime that runs the original."""
        if not self.answers:
            raise UnjudgedError
        return next(iter(self.answers))

    def agreement(self, found, ports):
        """With the nearest of the runtimes. Differences of one step do not count."""
        self.home()
        if any(value.dtype.kind in "SO" for value in found):
            is_equal = any(all(map(np.array_equal, found, wanted)) for wanted in self.answers.values())
            return np.inf if is_equal else -np.inf

        def ratio(answer):
            wanted, given = real(answer, self.outputs), real(found, ports)
            if [it.size for it in wanted] != [it.size for it in given]:
                return -np.inf
            steps = [(mapping(port) or (0, 0))[0] for port in self.outputs]
            wanted, given = ([np.nan_to_num(it.ravel(), posinf=0, neginf=0) for it in side] for side in (wanted, given))
            near = [np.where(abs(a - b) <= 1.01 * step, b, a) for a, b, step in zip(given, wanted, steps, strict=True)]
            return decibels(near, wanted) if wanted else np.inf

        return max(map(ratio, self.answers.values()))

    def check(self, found, ports, summary=""):
        least = INTEGER_DECIBELS if self.is_quantized else FLOAT_DECIBELS
        least = REGRIDDED_DECIBELS if "were rounded to one" in summary else least
        if self.agreement(found, ports) < least and "reference" not in self.answers:
            with contextlib.suppress(FailedError):
                self.answers["reference"] = self.runtimes["reference"].run(self.path, self.inputs)
        ratio = self.agreement(found, ports)
        expect(ratio >= least, f"{ratio:.1f} dB")

    def check_on(self, runtime, summary, arena=1 << 27):
        if self.home() == "micro" and "micro" not in runtime:
            raise UnjudgedError
        try:
            self.check(self.runtimes[runtime].run(self.output, self.inputs, arena), ports(self.output)[1], summary)
        except FailedError as error:
            if "must register the custom op" in summary and runtime not in self.answers:
                raise UnjudgedError from error
            raise WrongError(f"on {runtime}: {error}") from error

    def inspect(self):
        expect("\nsize " in self.command("inspect", self.path), "no summary")

    def convert(self):
        self.write()
        found = self.runtimes[self.home()].run(self.output, self.inputs)
        wanted = self.answers[self.home()]
        expect([it.tobytes() for it in found] == [it.tobytes() for it in wanted], "other values")

    def run(self):
        np.savez(self.folder / "given.npz", *self.inputs)
        self.command("run", self.path, "--input", self.folder / "given.npz", "-o", self.folder / "ran.npz")
        self.check(list(np.load(self.folder / "ran.npz").values()), self.outputs)

    def quantize(self, mode):
        """The noise on the runtime must be about what the summary says."""
        np.savez(self.folder / "samples.npz", *map(np.stack, zip(*self.samples, strict=True)))
        summary = self.write("--quantize", mode, "--calibration", self.folder / "samples.npz")
        runtime = self.runtimes[self.home()]
        if any(DTYPES[port.type] == "string" for port in self.outputs):
            return self.check(runtime.run(self.output, self.inputs), self.outputs)
        said = re.search(r"^noise\s+(-?[\d.]+) dB", summary, re.MULTILINE)
        # TFLite Micro has no dynamic kernels.
        own = self.runtimes["litert"] if mode == "dynamic-int8" and self.home() == "micro" else runtime
        given, wanted = [], []
        for inputs in self.samples:
            try:
                wanted.append(real(runtime.run(self.path, inputs), self.outputs))
            except FailedError:
                continue
            given.append(real(own.run(self.output, inputs), ports(self.output)[1]))
        given = list(map(paired, given, wanted)) if self.is_detector else given
        given, wanted = ([it for call in side for it in call] for side in (given, wanted))
        labels = re.search(r"^labels\s+([\d.]+)%", summary, re.MULTILINE)
        # The distance between two class indices means nothing.
        if labels and not said:
            share = 100 * np.mean(np.concatenate([(a == b).ravel() for a, b in zip(given, wanted, strict=True)]))
            expect(share >= float(labels[1]) - LABEL_POINTS, f"{share:.1f}% equal, where the summary has {labels[1]}")
            return f"{share:.1f}% equal"
        ratio, least = decibels(given, wanted), min(float(said[1]) - 6, INTEGER_DECIBELS) if said else INTEGER_DECIBELS
        expect(not ratio < least, f"{ratio:.1f} dB, where the summary has {said and said[1]}")
        return f"{ratio:.1f} dB"

    def int8(self):
        return self.quantize("int8")

    def dynamic_int8(self):
        return self.quantize("dynamic-int8")

    def gpu(self):
        self.check_on("xnnpack", self.write("--target", "gpu"))

    def litert(self):
        self.check_on("old", self.write("--target", "litert@2.14"))

    def micro(self):
        summary = self.write("--target", "micro")
        arena = estimated_arena(summary)
        self.check_on("micro", summary, arena)
        # The target stands for both, and the older one has the larger records.
        self.check_on("old_micro", summary, arena)
        needs = [self.runtimes[name].least_arena(self.output) for name in ("old_micro", "micro")]
        least = max(needs)
        expect(least <= arena <= 1.15 * least, f"an arena of {arena} bytes, where {least} are needed")
        return f"arena {arena - least} over, {arena / least:.3f}, on the newest {arena / needs[1]:.3f}"

    def ethos_u(self):
        """The ops that the summary lists for the CPU must be those that Vela leaves there."""
        summary = self.write("--target", "ethos-u")
        self.check_on("litert" if "litert" in self.answers else "micro", summary)
        listed, left = listed_for_cpu(summary), vela(self.output).on_cpu
        expect(not left - listed, f"Vela also leaves {dict(left - listed)} on the CPU")
        return f"{left.total()} on the CPU, {listed.total()} listed"


STEPS = ["inspect", "convert", "run", "int8", "dynamic_int8", "gpu", "litert", "micro", "ethos_u"]


def reason(message):
    """The cause in a message, without the names and numbers of one file."""
    lines = message.strip().splitlines()
    cause = lines[1] if lines[0].endswith(":") and len(lines) > 1 else lines[0].split(": ", 2)[-1]
    cause = re.sub(r'custom op "([^"]*)"', r"custom op \1", cause)
    return re.sub(r'node "[^"]*": |"[^"]*"|:f32, [^>]*', "", cause).strip()[:120]


def outcome(trial, step):
    try:
        return "right", getattr(trial, step)() or ""
    except RefusedError as refusal:
        return "refused", reason(str(refusal))
    except UnjudgedError:
        return "not judged", ""
    except (WrongError, FailedError, subprocess.TimeoutExpired) as error:
        return "wrong", " ".join(str(error).split())[:300]


def read_pictures(paths):
    import tensorflow as tf

    return [tf.io.decode_jpeg(path.read_bytes(), 3).numpy() for path in paths[:SAMPLES]]


def sweep(files, pictures, steps):
    """Prints each verdict and the reasons for refusals, and gives each step with its verdict and remark."""
    runtimes = {
        "litert": Runtime("litert@2.21"),
        "xnnpack": Runtime("litert@2.21", xnnpack=True),
        "reference": Runtime("litert@2.21", reference=True),
        "old": Runtime("litert@2.14"),
        "micro": Runtime("micro@2026-10"),
        "old_micro": Runtime("micro"),
    }
    counts, reasons = {step: Counter() for step in steps}, Counter()
    outcomes = []
    for file in files:
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(file, Path(folder), pictures, runtimes)
            for step in steps:
                verdict, remark = outcome(trial, step)
                outcomes.append((step, verdict, remark))
                counts[step][verdict] += 1
                reasons[step, remark] += verdict == "refused"
                print(f"{verdict:10} {step:12} {file}  {remark}", flush=True)
    for runtime in runtimes.values():
        runtime.close()
    for step, verdicts in counts.items():
        print(f"\n{step}: {len(files)} tried, " + ", ".join(f"{count} {name}" for name, count in verdicts.items()))
        for (own, remark), count in (+reasons).most_common():
            if own == step:
                print(f"  {count:4} {remark}")
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--pictures", type=Path, required=True, help="a folder of JPEG photographs")
    parser.add_argument("--steps", type=lambda text: text.split(","), default=STEPS)
    arguments = parser.parse_args()
    pictures = read_pictures(sorted(arguments.pictures.glob("*.jpg")))
    files = [file for path in arguments.paths for file in (sorted(path.rglob("*.tflite")) if path.is_dir() else [path])]
    return any(verdict == "wrong" for _, verdict, _ in sweep(files, pictures, arguments.steps))


if __name__ == "__main__":
    raise SystemExit(main())
