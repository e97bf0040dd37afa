"""Saves TensorFlow functions as GraphDefs and SavedModels, and checks what they convert to."""

import tensorflow as tf
from harness import Converted


def freeze(folder, function, inputs, constant=False):
    """Writes `function` as a GraphDef. Returns its path, the flags that name its interface, and its results."""
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        fed = [] if constant else [tf.compat.v1.placeholder(value.dtype, value.shape) for value in inputs]
        results = function(*(fed or map(tf.constant, inputs)))
        outputs = [tf.identity(result) for result in tf.nest.flatten(results)]
        expected = session.run(outputs, dict(zip(fed, inputs, strict=False)))
    path = folder / "graph.pb"
    path.write_bytes(graph.as_graph_def().SerializeToString())
    flags = ["--outputs", ",".join(output.name for output in outputs)]
    return path, flags + (["--inputs", ",".join(x.name for x in fed)] if fed else []), expected


def check_graph(folder, function, inputs, *, constant=False, **tolerance):
    """Converts `function` as a GraphDef. With `constant`, the inputs are built in, so all is folded."""
    path, flags, expected = freeze(folder, function, inputs, constant)
    converted = Converted(path, *flags)
    converted.check_by_position([] if constant else inputs, expected, **tolerance)
    return converted


def save(folder, function, specs, module=None, **options):
    module = module or tf.Module()
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, folder / "model", signatures=module.serve, **options)
    return folder / "model"


def check_saved_model(path, batches, *flags, key="serving_default", **tolerance):
    """Converts the model, and calls it with each batch of inputs by name."""
    loaded = tf.saved_model.load(str(path))
    signature = loaded.signatures[key]
    converted = Converted(path, *flags)
    calls = [(it, signature(**{k: tf.constant(v) for k, v in it.items()})) for it in batches]
    converted.check_signature(calls, key, **tolerance)
    return converted
