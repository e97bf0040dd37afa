"""MediaPipe Tasks run a model with its metadata, and feed it what it was trained on."""

import numpy as np
import pytest
import task_models as models
import tensorflow as tf
import tensorkiln
from graphs import save
from harness import RefusedError
from mediapipe_tasks import run_task
from task_models import COLORS, IMAGENET, PIXELS, SIGNED, SIZE, convert, image_model, normalized, plain_images

IMAGES = plain_images((250, 40, 90), (35, 200, 128))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return image_model(tmp_path_factory.mktemp("classifier"), lambda image: models.mean_color(models.mixed(image)))


def assert_sees_colors(path, normalization, steps):
    """`steps` is the error that is allowed, in those of a pixel."""
    for image, (scores,) in zip(IMAGES, run_task("image-classifier", path, *IMAGES), strict=True):
        wanted = normalized(image[0, 0], **normalization)
        np.testing.assert_allclose([scores[it] for it in COLORS], wanted, atol=steps / min(normalization["std"]))


@pytest.mark.parametrize("normalization", [SIGNED, IMAGENET, {"mean": [-20], "std": [255]}], ids=str)
@pytest.mark.parametrize("io_type", [None, "float32", "uint8"])
def test_an_image_classifier_gets_normalized_pixels(classifier, tmp_path, normalization, io_type):
    options = {"task": "image-classifier", "labels": COLORS, **normalization}
    if io_type:
        options |= {"quantize": "int8", "io_type": io_type, "calibration": models.samples(tmp_path, normalization)}
    path, summary = convert(classifier, tmp_path, "--verify", **options)
    assert ("normalizes them itself" in summary) == (io_type == "uint8" or normalization is IMAGENET)
    assert "verified" in summary
    assert_sees_colors(path, normalization, 2 if io_type else 0.01)


@pytest.mark.parametrize("normalization", [SIGNED, IMAGENET], ids=str)
def test_the_metadata_of_a_file_follows_its_types(classifier, tmp_path, normalization):
    floats, _ = convert(classifier, tmp_path, task="image-classifier", labels=COLORS, **normalization)
    # With a mean per channel, that file takes pixels.
    samples = models.samples(tmp_path, SIGNED if normalization is SIGNED else {"mean": [0], "std": [1]})
    integers, _ = convert(floats, tmp_path, quantize="int8", io_type="uint8", calibration=samples)
    assert_sees_colors(integers, normalization, 3)
    renamed, _ = convert(integers, tmp_path, task="image-classifier", labels=COLORS)
    assert_sees_colors(renamed, normalization, 3)


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_file_of_int8_gets_what_mediapipe_takes(tmp_path, channels_first):
    def network(image):
        return models.mean_color(models.mixed(tf.transpose(image, [0, 2, 3, 1]) if channels_first else image))

    source = image_model(tmp_path, network, [1, 3, SIZE, SIZE] if channels_first else [1, SIZE, SIZE, 3])
    samples = models.samples(tmp_path, IMAGENET, channels_first)
    signed, _ = convert(source, tmp_path, quantize="int8", io_type="int8", calibration=samples)
    options = {"task": "image-classifier", "labels": COLORS, "io_type": "uint8", **IMAGENET}
    path, summary = convert(signed, tmp_path, "--verify", *["--channels-last=image"] * channels_first, **options)
    assert "transpose" not in summary
    assert_sees_colors(path, IMAGENET, 2)


def test_an_input_whose_scale_is_that_of_pixels_stays(classifier, tmp_path):
    np.save(tmp_path / "all.npy", normalized(np.stack(plain_images(0, 255)), **SIGNED))
    options = {"quantize": "int8", "io_type": "uint8", "calibration": tmp_path / "all.npy"}
    path, summary = convert(classifier, tmp_path, task="image-classifier", labels=COLORS, **SIGNED, **options)
    assert "depthwise" not in summary
    assert_sees_colors(path, SIGNED, 2)


@pytest.mark.parametrize("is_file", [False, True])
def test_channels_move_last_for_a_segmenter(tmp_path, is_file):
    source = image_model(tmp_path, lambda image: {"masks": image * 2}, [1, 3, SIZE, SIZE])
    source = convert(source, tmp_path)[0] if is_file else source
    options = {"task": "image-segmenter", "labels": COLORS, "score_activation": "softmax", **IMAGENET}
    with pytest.raises(RefusedError, match=r"input 'image' is f32\[1, 3, 20, 20\].*--channels-last image"):
        convert(source, tmp_path, **options)
    with pytest.raises(RefusedError, match=r"output 'masks' .*--channels-last masks"):
        convert(source, tmp_path, "--channels-last=image", **options)
    path, _ = convert(source, tmp_path, "--channels-last=image", "--channels-last=masks", "--verify", **options)
    image = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)
    (masks,) = run_task("image-segmenter", path, image)
    wanted = tf.nn.softmax(2 * normalized(image, **IMAGENET))
    np.testing.assert_allclose(np.stack([masks[it] for it in COLORS], 2), wanted, atol=1e-4)


def test_each_output_of_a_classifier_has_its_labels(tmp_path):
    def heads(image):
        return {"a": models.mean_color(image)["scores"], "b": tf.reduce_max(tf.cast(image, tf.float32), [1, 2])[:, :2]}

    source = image_model(tmp_path, heads, dtype=tf.uint8)
    tensorkiln.convert_to_file(source, tmp_path / "a.tflite", task="image-classifier", labels=[COLORS, ["é", "b c"]])
    (found,) = run_task("image-classifier", tmp_path / "a.tflite", IMAGES[0])
    assert found == [pytest.approx({"red": 250, "green": 40, "blue": 90}), {"é": 250, "b c": 40}]


def assert_detects(path):
    side = 1000
    offsets = models.OFFSETS[0] / models.BOX_SCALES
    sizes = np.exp(offsets[:, 2:]) * models.ANCHORS[:, 2:]
    corners = offsets[:, :2] * models.ANCHORS[:, 2:] + models.ANCHORS[:, :2] - sizes / 2
    (found,) = run_task("object-detector", path, np.zeros((side, side, 3), np.uint8))
    labels, scores, boxes = zip(*found, strict=True)
    assert labels == ("dog", "cat")
    np.testing.assert_allclose(scores, tf.sigmoid([2.0, 1.0]), atol=1e-5)
    np.testing.assert_allclose(boxes, np.hstack([corners, sizes])[:2] * side, atol=1.01)


def test_a_detector_with_post_processing(tmp_path):
    source = image_model(tmp_path, models.post_processed)
    assert_detects(convert(source, tmp_path, *PIXELS, task="object-detector", labels=["cat", "dog"])[0])
    with pytest.raises(RefusedError, match=r"has 3 labels, but .* has 2 classes.*background"):
        convert(source, tmp_path, *PIXELS, task="object-detector", labels=["???", "cat", "dog"])
    with pytest.raises(RefusedError, match="needs boxes"):
        convert(source, tmp_path, *PIXELS, task="object-detector", task_ports="a,b,c,d")


def test_a_detector_with_anchors(tmp_path):
    source = image_model(tmp_path, models.raw_detections)
    options = {"task": "object-detector", "mean": 0, "std": 1, "box_scales": models.BOX_SCALES}
    options |= {"score_activation": "sigmoid", "labels": ["cat", "dog"]}
    tensorkiln.convert_to_file(source, tmp_path / "a.tflite", anchors=models.ANCHORS, **options)
    assert_detects(tmp_path / "a.tflite")
    # A change of the metadata keeps the options that are nested in it.
    assert_detects(convert(tmp_path / "a.tflite", tmp_path, model_name="Pets")[0])
    for anchors, cause in [(models.ANCHORS[:2], r"needs floats as \[3, 4\]"), (models.ANCHORS * SIZE, "anchor 0 is")]:
        with pytest.raises(tensorkiln.ConverterError, match=f"anchors: .*{cause}.*fractions of the image"):
            tensorkiln.convert(source, anchors=anchors, **options)


def test_finished_detections_are_told_apart_by_their_names(tmp_path):
    def finished(image):
        nothing = tf.reduce_max(tf.nn.relu(image - 1000))
        outputs = {"n": [1], "p": [[0.75, 0]], "q": [[[0.1, 0.2, 0.5, 0.4], [0, 0, 0, 0]]], "r": [[1, 0]]}
        return {name: np.float32(value) + nothing for name, value in outputs.items()}

    source, options = image_model(tmp_path, finished), {"task": "object-detector", "labels": ["cat", "dog"]}
    with pytest.raises(RefusedError, match=r"not clear.*--task-ports in the order boxes, classes, scores, count"):
        convert(source, tmp_path, *PIXELS, **options)
    path, _ = convert(source, tmp_path, *PIXELS, task_ports="q, r, p, n", **options)
    (found,) = run_task("object-detector", path, np.zeros((100, 100, 3), np.uint8))
    assert found == [("dog", 0.75, pytest.approx([10, 20, 40, 20], abs=1))]


def fed(path, text):
    ((scores,),) = run_task("text-classifier", path, text)
    return [scores[at] for at in range(len(scores))]


@pytest.mark.parametrize("names", [["input_ids", "attention_mask", "token_type_ids"], ["c", "a", "b"]])
def test_bert_gets_ids_a_mask_and_segments(tmp_path, names):
    options = {"task_ports": names} if names[0] == "c" else {}
    source = models.text_model(tmp_path, names)
    path, _ = convert(source, tmp_path, task="text-classifier", vocabulary=models.TOKENS, **options)
    assert fed(path, "Playing clay!") == [2, 4, 5, 1, 7, 3, 0, 0] + [1] * 6 + [0] * 2 + [7] * 8


def test_words_are_split_by_a_regular_expression(tmp_path):
    source = models.text_model(tmp_path, ["words"])
    vocabulary = ["<PAD>", "<START>", "<UNKNOWN>", "it's", "hot"]
    path, _ = convert(source, tmp_path, task="text-classifier", vocabulary=vocabulary)
    assert fed(path, "it's very, hot") == [1, 3, 2, 4, 0, 0, 0, 0]
    ids = {"<PAD>": 7, "<UNKNOWN>": 1, "a,b": 5}
    tensorkiln.convert_to_file(source, path, task="text-classifier", vocabulary=ids, delimiter_regex=r"\p{Z}+")
    assert fed(path, "a,b c") == [5, 1, 7, 7, 7, 7, 7, 7]


def test_an_audio_classifier_gets_windows_at_its_rate(tmp_path):
    def extremes(audio):
        return tf.stack([tf.reduce_min(audio, 1), tf.reduce_max(audio, 1)], 1)

    source = save(tmp_path, extremes, [tf.TensorSpec([1, 800], name="audio")])
    path, _ = convert(source, tmp_path, task="audio-classifier", labels=["low", "high"], sample_rate=8000)
    (windows,) = run_task("audio-classifier", path, ([0.25] * 400 + [0.5] * 800 + [-1] * 400, 8000))
    assert windows == [[{"low": 0.25, "high": 0.5}], [{"low": -1, "high": 0.5}]]
