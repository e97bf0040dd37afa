"""Random quantized programs: the interpreter equals LiteRT's reference kernels, and the summary tells their noise."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import Converted, RefusedError, call_by_position, run
from quantized import calibration, decibels, is_exact, reference_kernels
from random_programs.quantized import program

FIRST = int(os.environ.get("FIRST_QUANTIZED_PROGRAM", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("QUANTIZED_PROGRAMS", 48)))
# Above this, the noise is that of floats, which differs between the two.
MOST_DECIBELS = 100


def stored(detail, numbers):
    scale, zero = detail["quantization"]
    if not scale:
        return numbers
    limits = np.iinfo(detail["dtype"])
    return np.clip(np.round(numbers / np.float32(scale)) + zero, limits.min, limits.max).astype(detail["dtype"])


def numbers(detail, array):
    scale, zero = detail["quantization"]
    return (array.astype(float) - zero) * scale if scale else array


def on_litert(converted, samples):
    """The stored inputs and outputs of the first call, and the numbers of each output in all calls."""
    litert, calls = reference_kernels(converted), []
    litert.allocate_tensors()
    for sample in zip(*samples, strict=True):
        # This clears an LSTM, and leaves the variables that have handles.
        litert.reset_all_variables()
        inputs = [*map(stored, litert.get_input_details(), sample)]
        calls.append((inputs, call_by_position(litert, inputs)))
    outputs = map(np.stack, zip(*(outputs for _, outputs in calls), strict=True))
    return *calls[0], [*map(numbers, litert.get_output_details(), outputs)]


def check(seed, folder):
    """Gives whether the program was held to every bit."""
    made = program(seed)
    folder.mkdir()
    source = folder / "source.mlir"
    source.write_text(made.text)
    _, first, floats = on_litert(Converted(source), made.samples)
    assert all(decibels([y], [wanted]) > 70 for y, wanted in zip(first, made.results, strict=True)), "wrong in floats"

    samples = calibration(folder, **{f"input_{at}": batch for at, batch in enumerate(made.samples)})
    flags, was_refused = [*made.flags, "--calibration", samples], False
    try:
        converted = Converted(source, *flags)
    except RefusedError:
        converted, was_refused = Converted(source, *flags, "--min-snr", "off"), True
    inputs, theirs, found = on_litert(converted, made.samples)
    worst = min(decibels([y], [wanted]) for y, wanted in zip(found, floats, strict=True))

    for ours, wanted in zip(run(folder, converted.path, *inputs).values(), theirs, strict=True):
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        if is_exact(converted):
            assert np.array_equal(ours, wanted), f"{np.sum(ours != wanted)} of {ours.size} results differ"
        else:
            # A last bit in floats can move an integer by a step, but must stay far below the noise of all.
            agreement = decibels([ours], [wanted])
            assert agreement > min(worst + 6, MOST_DECIBELS), f"the results agree to {agreement:.1f} dB"

    line = re.search(r"^noise\s+(-?[\d.]+) dB", converted.summary, re.MULTILINE)
    told = float(line[1]) if line else np.inf
    is_near = abs(min(told, MOST_DECIBELS) - min(worst, MOST_DECIBELS)) <= 1
    assert is_near, f"the summary has {told} dB, and LiteRT {worst:.1f}"
    assert worst < 11 if was_refused else worst > 9, f"refused: {was_refused}, at {worst:.1f} dB"
    return is_exact(converted)


def test_the_interpreter_and_the_summary_agree_with_litert(tmp_path):
    def outcome(seed):
        try:
            return check(seed, tmp_path / str(seed))
        except (AssertionError, RefusedError, RuntimeError) as fault:
            return f"{tmp_path / str(seed)}: {fault}"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = list(pool.map(outcome, SEEDS))
    faults = [outcome for outcome in outcomes if isinstance(outcome, str)]
    assert not faults, "\n".join(faults)
    print(f"{sum(outcomes)} of {len(outcomes)} programs were held to every bit")
    assert sum(outcomes) >= 0.7 * len(outcomes)
