"""What the passes under TensorFlow's names give, converted and run on LiteRT."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from graphs import save
from harness import Converted, RefusedError, tensorkiln, values


def converted(folder, pipeline, source):
    (folder / "in.mlir").write_text(source)
    (folder / "out.mlir").write_text(tensorkiln("opt", f"--pass-pipeline={pipeline}", folder / "in.mlir"))
    return Converted(folder / "out.mlir")


DETECTION = {
    **{"max_detections": "i: 2", "max_classes_per_detection": "i: 1", "num_classes": "i: 2"},
    **{"use_regular_nms": "b: false", "nms_score_threshold": "f: 0.1", "nms_iou_threshold": "f: 0.5"},
    **{"y_scale": "f: 10", "x_scale": "f: 8", "h_scale": "f: 5", "w_scale": "f: 4"},
}


def detector(folder, anchors, options, name="TFLite_Detection_PostProcess"):
    """A model that ends as the Object Detection API's exports for LiteRT do."""
    attrs = "".join(f' attr {{ key: "{key}" value {{ {value} }} }}' for key, value in options.items())

    @tf.function(experimental_implements=f'name: "{name}"{attrs}', autograph=False)
    def stand_in(offsets, scores, anchors):
        return [tf.constant(0.0) for _ in range(4)]

    specs = [tf.TensorSpec([1, 3, 4]), tf.TensorSpec([1, 3, 2])]
    return save(folder, lambda offsets, scores: stand_in(offsets, tf.abs(scores), tf.constant(anchors)), specs)


def test_only_a_whole_stand_in_for_detection_is_replaced(tmp_path):
    assert not Converted(detector(tmp_path, values(3, 4), DETECTION, name="Another")).ops
    with pytest.raises(RefusedError, match=r"stand_in.*num_classes"):
        Converted(detector(tmp_path, values(3, 4), DETECTION | {"num_classes": "f: 2"}))
    with pytest.raises(RefusedError, match="custom"):
        Converted(detector(tmp_path, values(3, 4), DETECTION), "--verify")


def test_detection_post_processing_decodes_and_suppresses(tmp_path):
    offsets = values(1, 3, 4) / 4
    scores = np.float32([[[0.2, 0.8], [0.9, 0.3], [0.1, 0.5]]])
    # The first two are one box, of which the second has the better score.
    anchors = np.float32([[1, 1, 2, 2], [1, 1, 2, 2], [9, 9, 2, 3]])
    centers = offsets[0, :, :2] / [10, 8] * anchors[:, 2:] + anchors[:, :2]
    halves = np.exp(offsets[0, :, 2:] / [5, 4]) * anchors[:, 2:] / 2
    boxes = np.hstack([centers - halves, centers + halves])[None, 1:]
    expected = [np.float32(it) for it in (boxes, [[0, 1]], [[0.9, 0.5]], [2])]
    path = detector(tmp_path, anchors, DETECTION)
    for flags in [], ["--quantize", "float16"]:
        Converted(path, *flags).check_by_position([offsets, scores], expected)

    graph = tf.saved_model.load(str(path)).signatures["serving_default"].graph
    (tmp_path / "graph.pbtxt").write_text(str(graph.as_graph_def()))
    outputs = ",".join(output.name for output in graph.outputs)
    model = Converted(tmp_path / "graph.pbtxt", "--inputs=offsets,scores", "--outputs", outputs)
    model.check_by_position([offsets, scores], expected)


def test_a_loop_converts_after_it_is_outlined_and_pinned(tmp_path):
    source = """!i = tensor<i32>
    func.func @main(%limit: !i, %step: !i) -> !i {
        %zero = arith.constant dense<0> : !i
        %sum = "tfl.while"(%zero) ({
        ^bb0(%at: !i):
            %goes = tfl.less(%at, %limit) : (!i, !i) -> tensor<i1>
            "tfl.yield"(%goes) : (tensor<i1>) -> ()
        }, {
        ^bb0(%at: !i):
            %next = tfl.add %at, %step {fused_activation_function = "NONE"} : !i
            "tfl.yield"(%next) : (!i) -> ()
        }) : (!i) -> !i
        return %sum : !i
    }"""
    model = converted(tmp_path, "tfl-while-loop-outline,tfl-pin-ops-with-side-effects", source)
    model.check_by_position([np.array(10, np.int32), np.array(4, np.int32)], [np.int32(12)])


def tensor_type(shape):
    return f"tensor<{''.join(f'{size}x' for size in shape)}f32>"


def calling_composite(attributes, x, constants, results, returned):
    """A model that gives `x` and `constants` to a function which has only these attributes to go by."""
    types = [tensor_type(value.shape) for value in [x, *constants]]
    names = [f"%a{at}" for at in range(len(types))]
    lines = [
        f'{name} = arith.constant dense<"0x{value.tobytes().hex()}"> : {ty}'
        for name, value, ty in zip(names[1:], constants, types[1:], strict=True)
    ]
    signature = f"({', '.join(types)}) -> ({', '.join(map(tensor_type, results))})"
    result = tensor_type(results[returned])
    return f"""func.func private @layer{signature} attributes {{{attributes}}}
    func.func @main(%a0: {types[0]}) -> {result} {{
        {" ".join(lines)}
        %r:{len(results)} = call @layer({", ".join(names)}) : {signature}
        return %r#{returned} : {result}
    }}"""


@pytest.mark.parametrize("backwards", [False, True])
def test_a_fused_keras_lstm_gives_the_results_of_keras(backwards, tmp_path):
    x, weights = values(2, 4, 5), [values(5, 12), values(3, 12), values(12)]
    layer = keras.layers.LSTM(3, return_sequences=True, go_backwards=backwards)
    layer.build(x.shape)
    layer.set_weights(weights)
    attributes = f'tf.api_implements = "lstm_1", tf.time_major = false, tf.go_backwards = {str(backwards).lower()}'

    def model(state):
        results = [(2, 3), (2, 4, 3), (2, 3), (2, 3), ()]
        source = calling_composite(attributes, x, [state, state, *weights], results, 1)
        return converted(tmp_path, "tfl-prepare-composite-funcs-tf", source)

    model(np.zeros((2, 3), np.float32)).check_by_position([x], [layer(x)])
    with pytest.raises(RefusedError, match="start from zeros"):
        model(values(2, 3))


@pytest.mark.parametrize("normalizes", [False, True])
def test_a_fused_simple_cell_computes_its_gates(normalizes, tmp_path):
    x, constants = values(1, 5), [values(7, 12), values(12), values(3, 2), values(12, seed=1)]
    weights, bias, projection, scales = constants
    sums = (x @ weights[:5]).reshape(4, 3)
    if normalizes:
        sums = (sums - sums.mean(1, keepdims=True)) / sums.std(1, keepdims=True) * scales.reshape(4, 3)
    news, admit, _, emit = sums + bias.reshape(4, 3)
    output = np.tanh(np.tanh(news) / (1 + np.exp(-admit))) / (1 + np.exp(-emit))
    name = "LayerNormalizedLstmCellSimple" if normalizes else "LSTMCellSimple"
    source = calling_composite(f'tf._implements = "{name}"', x, constants, [(1, 2)], 0)
    converted(tmp_path, "tfl-prepare-composite-funcs-tf", source).check_by_position([x], [output[None] @ projection])
