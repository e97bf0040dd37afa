"""Several models as the signatures of one file."""

import subprocess

import jax
import numpy as np
import pytest
import tensorflow as tf
import tensorkiln as package
from graphs import save
from harness import BINARY, RESOLVERS, Interpreter, assert_close, tensorkiln, values


def counter(folder, step, words):
    """A model with a variable, a table and a loop, all under the same names."""
    module = tf.Module()
    module.total = tf.Variable(10 * step, name="total")
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, np.int64([1, 2])), 0)

    def serve(word):
        rounds = tf.cast(module.table.lookup(word)[0], tf.int32)
        _, added = tf.while_loop(lambda i, _: i < rounds, lambda i, sum: (i + 1, sum + step), (0, 0.0))
        return {"total": module.total.assign_add(added)}

    folder.mkdir()
    return save(folder, serve, [tf.TensorSpec([1], tf.string)], module)


@pytest.mark.parametrize("converted", [(), ("one",), ("two",), ("one", "two")], ids=str)
def test_each_keeps_its_variables_tables_and_functions(tmp_path, converted):
    models = {"one": counter(tmp_path / "one", 1.0, ["a", "b"]), "two": counter(tmp_path / "two", 5.0, ["b", "a"])}
    for key in converted:
        tensorkiln("convert", models[key], "-o", tmp_path / f"{key}.tflite")
        models[key] = tmp_path / f"{key}.tflite"
    tensorkiln("convert", *(f"{key}={path}" for key, path in models.items()), "-o", tmp_path / "all.tflite", "--verify")
    for resolver in RESOLVERS:
        interpreter = Interpreter(str(tmp_path / "all.tflite"), experimental_op_resolver_type=resolver)
        totals = [interpreter.get_signature_runner(key)(word=np.array([b"a"]))["total"] for key in [*models, *models]]
        assert totals == [11, 60, 12, 70]


def test_a_dict_of_exports_shares_equal_weights():
    weights, x = values(256, 256), values(4, 256)

    def exported(rows):
        own = weights.copy()
        return jax.export.export(jax.jit(lambda x: jax.nn.relu(x @ own)))(x[:rows])

    model = package.convert({"one": exported(1), "four": exported(4)}, verify=True)
    assert len(model) < 1.1 * weights.nbytes
    assert_close(model(x[:1], signature_name="one"), np.maximum(x[:1] @ weights, 0))
    assert_close(model(x, signature_name="four"), np.maximum(x @ weights, 0))


def test_a_path_with_an_equals_sign_is_one_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counter(tmp_path / "epoch=3", 1.0, ["a", "b"])
    assert "signature serving_default" in tensorkiln("convert", "epoch=3/model", "-o", "model.tflite")


def test_a_key_names_one_model(tmp_path):
    model = counter(tmp_path / "one", 1.0, ["a", "b"])
    command = [BINARY, "convert", f"same={model}", f"same={model}", "-o", tmp_path / "all.tflite"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and 'two models are the signature "same"' in done.stderr
