"""Small models for each of MediaPipe's tasks, whose outputs show what they were fed."""

import numpy as np
import tensorflow as tf
from graphs import save
from harness import tensorkiln

SIZE = 20
COLORS = ["red", "green", "blue"]
IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
SIGNED = {"mean": [127.5], "std": [127.5]}
PIXELS = ["--mean", "0", "--std", "1"]
# Centers in y and x, heights and widths.
ANCHORS = np.float32([[0.25, 0.3, 0.2, 0.4], [0.7, 0.6, 0.3, 0.2], [0.5, 0.5, 0.1, 0.1]])
OFFSETS = np.float32([[[1, -0.8, 0.5, -1], [-2, 1.6, -1, 2], [0, 0, 0, 0]]])
BOX_SCALES = [10, 8, 5, 4]
LOGITS = np.float32([[[-3, 2], [1, -2], [-4, -4]]])
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "play", "##ing", "kiln", "!"]
LENGTH = 8


def flags(**options):
    listed = {name: ",".join(map(str, it)) if isinstance(it, list) else it for name, it in options.items()}
    return [f"--{name.replace('_', '-')}={value}" for name, value in listed.items()]


def lines(path, entries):
    path.write_text("".join(f"{entry}\n" for entry in entries))
    return path


def convert(source, folder, *arguments, **options):
    """Lists of `labels` and of a `vocabulary` become files. Gives the result's path and the summary."""
    for name in options.keys() & {"labels", "vocabulary"}:
        if isinstance(options[name], list):
            options[name] = lines(folder / f"{name}.txt", options[name])
    output = folder / f"result{len(list(folder.glob('result*')))}.tflite"
    return output, tensorkiln("convert", source, "-o", output, *arguments, *flags(**options))


def normalized(pixels, mean, std):
    return np.float32((pixels - np.float32(mean)) / np.float32(std))


def plain_images(*colors):
    return [np.full((SIZE, SIZE, 3), color, np.uint8) for color in colors]


def samples(folder, normalization, channels_first=False):
    """They leave out the darkest pixels, so that the input's own scale is not that of pixels."""
    images = normalized(np.stack(plain_images((30, 30, 30), (255, 255, 255), (99, 160, 40))), **normalization)
    np.save(folder / "samples.npy", np.moveaxis(images, 3, 1) if channels_first else images)
    return folder / "samples.npy"


def image_model(folder, network, shape=(None, SIZE, SIZE, 3), dtype=tf.float32):
    return save(folder, network, [tf.TensorSpec(shape, dtype, name="image")])


def mean_color(image):
    return {"scores": tf.reduce_mean(tf.cast(image, tf.float32), [1, 2])}


def mixed(image):
    """The image itself, through a layer."""
    return tf.nn.conv2d(image, np.eye(3, dtype=np.float32)[None, None], 1, "SAME")


def raw_detections(image):
    nothing = tf.reduce_max(tf.nn.relu(image - 1000))
    return {"a": LOGITS + nothing, "b": OFFSETS + nothing}


def post_processed(image):
    """The outputs are sorted by these names, so they are not in the order of the op's results."""
    counts = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2}
    numbers = dict(zip(["y_scale", "x_scale", "h_scale", "w_scale"], BOX_SCALES, strict=True))
    numbers |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    attrs = [(key, f"i: {it}") for key, it in counts.items()] + [(key, f"f: {it}") for key, it in numbers.items()]
    attrs = "".join(f' attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs)
    attrs += ' attr { key: "use_regular_nms" value { b: false } }'

    @tf.function(experimental_implements=f'name: "TFLite_Detection_PostProcess"{attrs}', autograph=False)
    def stand_in(offsets, scores, anchors):
        return [tf.constant(0.0) for _ in range(4)]

    raw = raw_detections(image)
    return dict(zip("dbac", stand_in(raw["b"], tf.sigmoid(raw["a"]), tf.constant(ANCHORS)), strict=True))


def text_model(folder, names, dtype=tf.int32, length=LENGTH):
    """Gives its inputs back, in the order of `names`. The first goes through a table, and the third gains 7."""

    def echo(*inputs):
        table = np.arange(len(TOKENS), dtype=np.float32)[:, None]
        others = [tf.cast(it, tf.float32) + 7 * at for at, it in enumerate(inputs[1:])]
        return {"scores": tf.concat([tf.gather(table, inputs[0])[..., 0], *others], 1)}

    return save(folder, echo, [tf.TensorSpec([1, length], dtype, name=name) for name in names])
