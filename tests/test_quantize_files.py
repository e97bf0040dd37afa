"""What goes in and out beside a quantized model: samples, statistics, recipes and reports."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import tensorflow as tf
from graphs import freeze, save
from harness import Converted, RefusedError, values
from quantized import TYPES, calibration, least_decibels, operands, quantize, tensors

X = values(24, 4, 8)
NOISY = np.float32([40] + [1] * 39)


def function(x):
    x = tf.nn.relu(tf.matmul(x, values(8, 40), name="first"), name="first_relu")
    x = tf.sin(tf.matmul(x, values(40, 40) / 9 * NOISY, name="second") / 4, name="wave")
    return tf.matmul(x, values(40, 30) * (NOISY[:, None] == 1), name="third")


@pytest.fixture
def model(tmp_path):
    return save(tmp_path, function, [tf.TensorSpec([1, 4, 8], name="x")])


def int8(model, *flags):
    return Converted(model, "--quantize", "int8", *flags)


def each_apart(folder, write):
    (folder / "many").mkdir()
    for at, x in enumerate(X):
        write(folder / "many" / f"{at:02}", x)
    return folder / "many"


def written(path, write, *arrays, **named):
    write(path, *arrays, **named)
    return path


FORMS = {
    "float64": lambda folder: calibration(folder, x=X.astype(np.float64)),
    "batch axis": lambda folder: calibration(folder, x=X[:, None]),
    "fortran": lambda folder: calibration(folder, x=np.asfortranarray(X)),
    "big endian": lambda folder: calibration(folder, x=X.astype(">f4")),
    "compressed": lambda folder: written(folder / "c.npz", np.savez_compressed, x=X),
    "unnamed": lambda folder: written(folder / "c.npz", np.savez, X),
    "with signature": lambda folder: calibration(folder, **{"serving_default/x": X}),
    "npy": lambda folder: written(folder / "c.npy", np.save, X),
    "folder of samples": lambda folder: each_apart(folder, np.save),
    "folder of batches": lambda folder: each_apart(folder, lambda path, x: np.savez(path, x=x[None])),
}


@pytest.mark.parametrize("form", FORMS)
def test_samples_in_any_form_give_the_same_file(form, model, tmp_path):
    plain = quantize(model, "int8", x=X).content
    assert int8(model, "--calibration", FORMS[form](tmp_path)).content == plain


def test_integers_of_another_width(tmp_path):
    path = save(tmp_path, lambda x: tf.gather(values(9, 4), x) * 2, [tf.TensorSpec([2, 3], tf.int32, "x")])
    ids = np.arange(24).reshape(8, 3) % 9
    assert (
        quantize(path, "int8", x=ids).content == quantize(path, "int8", x=ids.astype(np.int32).reshape(4, 2, 3)).content
    )
    for wrong in ids + 2**40, ids + 0.5:
        with pytest.raises(RefusedError, match="numbers that i32 cannot hold"):
            quantize(path, "int8", x=wrong)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"image": X}, r'has the arrays \["image"\]; expected .* "x" \(f32\[1, 4, 8\]\)'),
        ({"x": X, "labels": X}, r'has the arrays \["x", "labels"\]'),
        ({"x": X[..., :5]}, r"shape \[24, 4, 5\]; expected \[samples, 4, 8\]"),
        ({"x": X[:0]}, "has no samples"),
        ({"x": np.where(np.arange(24)[:, None, None] == 7, np.nan, X)}, "NaN or an infinity at index 7"),
        ({"x": X.astype("S4")}, "must hold f32"),
        ({}, "no samples for the signature"),
    ],
)
def test_wrong_samples_are_refused(arrays, message, model, tmp_path):
    with pytest.raises(RefusedError, match=f"samples.npz: .*{message}"):
        int8(model, "--calibration", calibration(tmp_path, **arrays))
    assert not model.with_suffix(".tflite").exists()


def test_what_is_missing_is_named(model, tmp_path):
    with pytest.raises(RefusedError, match="pass --calibration"):
        int8(model)
    with pytest.raises(RefusedError, match="pass --quantize"):
        Converted(model, "--calibration", calibration(tmp_path, x=X))


def test_no_file_of_the_command_is_overwritten(model, tmp_path):
    samples = calibration(tmp_path, x=X)
    for path in samples, model.with_suffix(".tflite"), model / "saved_model.pb", tmp_path / "no" / "such.json":
        with pytest.raises(RefusedError):
            int8(model, "--calibration", samples, "--save-statistics", path)
    np.testing.assert_array_equal(np.load(samples)["x"], X)
    assert not model.with_suffix(".tflite").exists()


def test_saved_statistics_give_the_same_file(model, tmp_path):
    first = quantize(model, "int8", "--save-statistics", tmp_path / "s.json", x=X)
    assert int8(model, "--statistics", tmp_path / "s.json").content == first.content


def test_statistics_of_ops_that_may_have_been_renumbered_are_not_used(model, tmp_path):
    path = tmp_path / "s.json"
    first = quantize(model, "int8", "--save-statistics", path, "--min-snr", "off", x=X)
    stored = json.loads(path.read_text())
    entry = next(entry for entry in stored["tensors"] if entry["name"] == "first_relu")
    stored["tensors"].append(entry | {"name": "first_relu;1"})
    entry["max"] *= 50
    path.write_text(json.dumps(stored))
    with pytest.raises(RefusedError, match='"first_relu" has no range'):
        int8(model, "--statistics", path)
    again = quantize(model, "int8", "--statistics", path, "--min-snr", "off", x=X)
    assert again.content == first.content
    assert 'when they were measured: "first_relu"' in again.summary


def test_the_steps_of_a_layer_norm_keep_their_names_in_statistics(tmp_path):
    def norm(x):
        deviations = tf.subtract(x, tf.reduce_mean(x, -1, keepdims=True, name="center"), name="deviations")
        return deviations * tf.math.rsqrt(tf.reduce_mean(tf.square(deviations), -1, keepdims=True) + 1e-3)

    model = save(tmp_path, norm, [tf.TensorSpec([1, 4, 8], name="x")])
    assert "L2_NORMALIZATION" in quantize(model, "int8", "--save-statistics", tmp_path / "s.json", x=X).ops
    names = {entry["name"] for entry in json.loads((tmp_path / "s.json").read_text())["tensors"]}
    assert {"center", "deviations"} <= names


def test_ranges_by_name_and_pattern(model, tmp_path):
    def scales(*entries, flags=()):
        (tmp_path / "s.json").write_text(json.dumps({"tensors": entries}))
        converted = int8(model, "--statistics", tmp_path / "s.json", *flags)
        return [
            operands(converted, "FULLY_CONNECTED")[at].quantization.scale[0] * 255 for at in (0, -1)
        ], converted.summary

    named, anything = {"name": "serving_default_x:0", "min": -2, "max": 3}, {"pattern": "", "min": -9, "max": 9}
    assert scales(anything, named)[0] == pytest.approx([5, 18])
    assert scales({"pattern": "^first", "min": 0, "max": 7}, anything)[0] == pytest.approx([18, 7])
    found, summary = scales(named, named | {"name": "typo"}, flags=["--calibration", calibration(tmp_path, x=X)])
    assert found[0] == pytest.approx(5)
    assert 'match no tensor: "typo"' in summary
    with pytest.raises(RefusedError, match='"first_relu" has no range'):
        scales(named)
    with pytest.raises(RefusedError, match=r"s.json: tensor 2: 4 to 3 is not"):
        scales(named, named | {"min": 4})


def rule(regex, operation="*", key="min_max_uniform_quantize", **config):
    return {"regex": regex, "operation": operation, "algorithm_key": key, "op_config": config}


def bits(count, **more):
    return {"num_bits": count, "symmetric": True, "granularity": "CHANNELWISE", "dtype": "INT"} | more


def with_recipe(model, *rules):
    (model.parent / "r.json").write_text(json.dumps(rules))
    return Converted(model, "--recipe", model.parent / "r.json", "--calibration", calibration(model.parent, x=X))


def test_the_last_rule_that_matches_wins(model):
    activations = bits(8, symmetric=False, granularity="TENSORWISE")
    converted = with_recipe(
        model,
        rule(".*", activation_tensor_config=activations, weight_tensor_config=bits(8), compute_precision="INTEGER"),
        rule(
            "PartitionedCall",
            "FULLY_CONNECTED",
            weight_tensor_config=bits(4, symmetric=False),
            explicit_dequantize=True,
        ),
        rule("first_relu;", key="no_quantize"),
        rule("typo", key="no_quantize"),
    )
    sizes = {kind: sorted(np.prod(it.shape) for it in tensors(converted, kind)) for kind in (TYPES.INT8, TYPES.INT4)}
    assert (sizes[TYPES.INT4], sizes[TYPES.INT8][-1]) == ([1200], 1600)
    assert operands(converted, "FULLY_CONNECTED")[1].type == TYPES.FLOAT32
    assert '"typo" matches no layer' in converted.summary
    assert least_decibels(converted, [function(x[None]) for x in X], x=X[:, None]) > 5


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (rule("(", weight_tensor_config=bits(8)), "is no regular expression"),
        (rule(".*", key="AWQ"), '"AWQ" is not supported'),
        (rule(".*", weight_tensor_config=bits(3)), "4 or 8 bits"),
        (rule(".*"), "needs a weight_tensor_config"),
        (rule(".*", weights=bits(8)), "unknown field `weights`"),
    ],
)
def test_wrong_rules_are_refused(wrong, message, model):
    with pytest.raises(RefusedError, match=f"r.json: .*{message}"):
        with_recipe(model, wrong)


@pytest.mark.parametrize(("mode", "wanted"), [("int8", 38), ("int8", 60), ("weight-int4", 30)])
def test_a_budget_is_met_and_its_recipe_gives_the_same_file(mode, wanted, model, tmp_path):
    exact = [function(x[None]) for x in X]
    assert least_decibels(quantize(model, mode, "--min-snr", "off", x=X), exact, x=X[:, None]) < wanted
    raised = quantize(model, mode, "--min-snr", wanted, "--save-recipe", tmp_path / "r.json", x=X)
    assert least_decibels(raised, exact, x=X[:, None]) > wanted - 0.5
    assert (
        Converted(model, "--recipe", tmp_path / "r.json", "--calibration", tmp_path / "samples.npz").content
        == raised.content
    )


def test_only_the_noisy_layer_is_raised(tmp_path):
    def network(x):
        for seed in range(4):
            weights = values(40, 40, seed=seed) / 6
            # Channel 0 stays silent, so vast weights on it only take the others' steps.
            weights[0] *= 60 if seed == 2 else 1
            weights[:, 0] = 0
            x = tf.matmul(tf.tanh(x), weights, name=f"dense{seed}")
        return tf.tanh(x)

    path = save(tmp_path, network, [tf.TensorSpec([1, 40], name="x")])
    summary = quantize(path, "weight-int8", "--min-snr", 33, x=values(16, 40)).summary
    assert re.search(r'raised to float32: "dense2"$', summary, re.MULTILINE), summary
    assert "with 0 of" in quantize(path, "weight-int8", "--min-snr", -5, x=values(16, 40)).summary


def test_the_report_agrees_with_litert_and_names_stay_text(tmp_path):
    path, flags, _ = freeze(tmp_path, function, [X[:1]])
    path.write_bytes(path.read_bytes().replace(b"wave", b"<b>&"))
    page = tmp_path / "report.html"
    converted = Converted(
        path,
        *flags,
        "--quantize",
        "int8",
        "--calibration",
        calibration(tmp_path, arr_0=X),
        "--report",
        page,
        "--min-snr",
        "off",
    )
    assert re.search(r"^sin +float32 +0.0% +\S+ +[\d.]+ +<b>&$", converted.summary, re.MULTILINE), converted.summary
    interpreter, noise, exact = converted.interpreters()[0], 0, np.float32([function(x[None]) for x in X])
    interpreter.allocate_tensors()
    for x, wanted in zip(X, exact, strict=True):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x[None])
        interpreter.invoke()
        noise += np.square(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]) - wanted).sum()
    stated = float(re.search(r"outputs have ([\d.]+) dB on 24 samples", converted.summary)[1])
    assert stated == pytest.approx(10 * np.log10(np.square(exact).sum() / noise), abs=0.3)

    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, attrs: tags.append((tag, dict(attrs))), texts.append
    parser.feed(page.read_text())
    assert "<b>&" in texts
    assert {"svg", "table"} <= {tag for tag, _ in tags}
    assert all(attrs.get("href", "#").startswith("#") and "src" not in attrs for _, attrs in tags)
