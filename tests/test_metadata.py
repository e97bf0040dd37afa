"""Model metadata is checked against the model, stays true when a file is rewritten, and shows in `inspect`."""

import json
import subprocess
import zipfile

import numpy as np
import pytest
import task_models as models
import tensorflow as tf
import tensorkiln as package
from crafted import Subgraph, add_buffer, empty_model, pack, schema, unpack
from harness import BINARY, RefusedError, tensorkiln, values
from mediapipe_tasks import metadata_schema, packed, read_metadata, stored_metadata
from task_models import COLORS, PIXELS, SIGNED, SIZE, TOKENS, convert, image_model, text_model

CLASSIFIER = {"task": "image-classifier", **SIGNED}
BERT = ["input_ids", "attention_mask", "token_type_ids"]


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    return convert(image_model(folder, lambda image: models.mean_color(models.mixed(image))), folder)[0]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return text_model(tmp_path_factory.mktemp("bert"), BERT)


def test_descriptions_are_added_kept_and_shown(classifier, tmp_path):
    texts = {"name": "Kiln\x1b[2J", "description": "Färben", "version": "2", "author": "A", "license": "MIT"}
    path, _ = convert(classifier, tmp_path, **{f"model_{field}": text for field, text in texts.items()})
    assert [len(it.outputTensorMetadata) for it in read_metadata(path).subgraphMetadata] == [1]
    path, summary = convert(path, tmp_path, labels=COLORS, **CLASSIFIER)
    assert {field: getattr(read_metadata(path), field).decode() for field in texts} == texts
    for text in summary, tensorkiln("inspect", path):
        assert "metadata  name: Kiln\\u{1b}[2J\n" in text
        assert "input image: RGB, mean 127.5, std 127.5\n" in text
        assert "output scores: labels.txt (3 lines)\n" in text
    shown = json.loads(tensorkiln("inspect", path, "--json"))["metadata"]
    assert shown["files"] == {"labels.txt": {"lines": 3, "size": 15}}
    assert shown["subgraph_metadata"][0]["input_tensor_metadata"][0]["stats"] == {"min": [-1], "max": [1]}
    assert "metadata" not in json.loads(tensorkiln("inspect", classifier, "--json"))
    # The old labels go with the old description.
    assert not zipfile.is_zipfile(convert(path, tmp_path, **CLASSIFIER)[0])


@pytest.mark.parametrize("text", ["red\ngreen\nblue", "\ufeffred\r\ngreen\r\nblue\r\n", "red \n\tgreen\rblue\n\n \n"])
def test_labels_are_read_as_users_save_them(classifier, tmp_path, text):
    (tmp_path / "saved.txt").write_bytes(text.encode())
    path, _ = convert(classifier, tmp_path, labels=tmp_path / "saved.txt", **CLASSIFIER)
    assert path.read_bytes() == package.convert(classifier, labels=COLORS, **CLASSIFIER)
    assert zipfile.ZipFile(path).read("labels.txt") == b"red\ngreen\nblue\n"


def assert_refused(cause, source, folder, *arguments, **options):
    before = set(folder.glob("*.tflite"))
    with pytest.raises(RefusedError, match=cause):
        convert(source, folder, *arguments, **options)
    assert set(folder.glob("*.tflite")) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": COLORS[:2]}, r"labels\.txt has 2 labels, but the output 'scores' has 3 classes"),
        ({"labels": ["red", "", "blue"]}, r"labels\.txt: line 2 is empty"),
        ({"labels": "missing.txt"}, r"missing\.txt: cannot read it"),
        ({"mean": [1, 2]}, "--mean has 2 numbers and --std 1, but 'image' has 3 channels"),
        ({"task": "image-segmenter"}, r"'scores' is f32\[\?, 3\], but MediaPipe needs scores as \[1, height"),
        ({"task": "object-detector"}, r'the outputs \["scores"\], but this --task takes boxes and scores'),
        ({"input_shape": f"image=2,{SIZE},{SIZE},3"}, "a batch of 1"),
        ({"io_type": "int8"}, r"input 'image' is i8.*needs f32 or ui8; use --input-type uint8"),
        ({"output_type": "int8"}, r"output 'scores' is i8.*--output-type uint8"),
    ],
)
def test_what_does_not_fit_a_classifier_is_refused(classifier, tmp_path, options, cause):
    if options.keys() & {"io_type", "output_type"}:
        options = options | {"quantize": "int8", "calibration": models.samples(tmp_path, SIGNED)}
    assert_refused(cause, classifier, tmp_path, **CLASSIFIER | options)


def test_other_refusals_of_images(classifier, tmp_path):
    assert_refused(r"how pixels become the input 'image'; pass --mean", classifier, tmp_path, task="image-classifier")
    assert_refused("tokens as", classifier, tmp_path, task="text-classifier")
    assert_refused("a waveform", classifier, tmp_path, task="audio-classifier", sample_rate=8000)
    (tmp_path / "wide.txt").write_text("\n".join(COLORS), "utf-16")
    assert_refused("not text in UTF-8", classifier, tmp_path, labels=tmp_path / "wide.txt", **CLASSIFIER)
    labels = models.lines(tmp_path / "labels.txt", COLORS)
    with pytest.raises(RefusedError, match="would overwrite"):
        tensorkiln("convert", classifier, "-o", labels, "--labels", labels, "--task=image-classifier", *PIXELS)
    with pytest.raises(package.ConverterError, match="one signature, but it has 2"):
        package.convert({"a": classifier, "b": classifier}, **CLASSIFIER)

    def looping(image):
        return tf.while_loop(lambda x: tf.reduce_max(x) > 1, lambda x: [x / 2], [image[:, 0, 0]])[0]

    for cause, network, shape, dtype in [
        ("three channels", models.mean_color, [1, SIZE, SIZE, 1], tf.float32),
        ("known sizes; set them with --input-shape", models.mean_color, [1, None, None, 3], tf.float32),
        ("plain bytes", models.mean_color, [1, SIZE, SIZE, 3], tf.uint8),
        ("one subgraph", looping, [1, SIZE, SIZE, 3], tf.float32),
    ]:
        assert_refused(cause, image_model(tmp_path, network, shape, dtype), tmp_path, **CLASSIFIER)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--labels=a.txt", "--labels needs --task"),
        ("--task=image-classifier --mean=1", "--mean needs --std"),
        ("--task=image-classifier --mean=1 --std=0", "above 0"),
        ("--task=image-classifier --mean=0.485,0.456,0.406 --std=0.229", "gives 123.675,116.28,103.53 and 58.395"),
        ("--task=audio-classifier", "needs --sample-rate"),
        ("--task=object-detector --anchors=a.npy", "needs --box-scales"),
        ("--model-name=a --to=stablehlo", "only to a .tflite file"),
    ],
)
def test_flags_that_contradict_each_other(classifier, tmp_path, arguments, cause):
    command = [BINARY, "convert", classifier, "-o", tmp_path / "a.mlir", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode != 0
    assert cause in done.stderr


def test_refusals_of_text(bert, tmp_path):
    def refused(cause, source, **options):
        assert_refused(cause, source, tmp_path, **{"task": "text-classifier", "vocabulary": TOKENS} | options)

    refused(r"has no line \[CLS\]", bert, vocabulary=TOKENS[:2])
    refused("ids up to 8, but the model's embedding table has 8 rows", bert, vocabulary=[*TOKENS, "more"])
    refused(r"needs each of .* once", bert, task_ports="input_ids,input_ids,token_type_ids")
    refused("needs i32", text_model(tmp_path, BERT, tf.int64))
    refused("takes 1, or BERT's ids, mask and segments", text_model(tmp_path, BERT[:2]))
    words = text_model(tmp_path, BERT[:1])
    refused("has no word <UNKNOWN>", words)
    refused('has "a b" in line 2', words, vocabulary=["<UNKNOWN> 0", "a b"])
    refused("no regular expression", words, delimiter_regex="(")
    refused("matches the empty text", words, delimiter_regex=" *")
    _, summary = convert(bert, tmp_path, task="text-classifier", vocabulary=[*TOKENS[:-1], "Kiln"])
    assert "lower case" in summary


# The metadata that a file already has


def filled(kind, /, **fields):
    table = getattr(metadata_schema(), f"{kind}T")()
    assert fields.keys() <= vars(table).keys()
    vars(table).update(fields)
    return table


def file_with(folder, content, graphs=1):
    """Each subgraph is a signature that takes and gives a tensor whose channels come first."""
    model = empty_model()
    model.signatureDefs = []
    for at in range(graphs):
        graph = Subgraph(model)
        x = graph.input([1, 3, 4, 5])
        graph.returns(graph.op("LOGISTIC", [x], [1, 3, 4, 5]))
        ports = [[schema.TensorMapT(name, index)] for name, index in (("x", x), ("y", graph.table.outputs[0]))]
        model.signatureDefs.append(schema.SignatureDefT(*ports, f"key{at}", at))
    model.metadata = [schema.MetadataT("TFLITE_METADATA", add_buffer(model, content))]
    (folder / "source.tflite").write_bytes(pack(model))
    with zipfile.ZipFile(folder / "source.tflite", "a") as archive:
        for at in range(graphs):
            archive.writestr(f"labels{at}.txt", "a\nb\nc\n")
    return folder / "source.tflite"


def described(at=0, axes=(2, 3)):
    """It has a value in every kind of table."""
    files = [filled("AssociatedFile", name=f"labels{at}.txt", description="d", type=2, locale="en", version="1")]
    options = [
        filled("NormalizationOptions", mean=[0.1], std=[np.inf]),
        filled("ScoreCalibrationOptions", scoreTransformation=2, defaultScore=0.3),
        filled("ScoreThresholdingOptions", globalScoreThreshold=0.2),
        filled("BertTokenizerOptions", vocabFile=files),
        filled("SentencePieceTokenizerOptions", sentencePieceModel=files, vocabFile=files),
        filled("RegexTokenizerOptions", delimRegexPattern=" ", vocabFile=files),
    ]
    units = [filled("ProcessUnit", optionsType=kind, options=it) for kind, it in enumerate(options, 1)]
    properties = [
        filled("FeatureProperties"),
        filled("ImageProperties", colorSpace=2, defaultSize=filled("ImageSize", width=5, height=4)),
        filled("BoundingBoxProperties", index=[3, 2, 1, 0], type=3, coordinateType=1),
        filled("AudioProperties", sampleRate=8000, channels=2),
    ]
    tensors = [
        filled(
            "TensorMetadata",
            name=f"tensor{kind}",
            description="d",
            dimensionNames=["batch", "channel", "height", "width"],
            content=filled(
                "Content",
                contentPropertiesType=kind,
                contentProperties=it,
                range=filled("ValueRange", min=axes[0], max=axes[1]),
            ),
            processUnits=units,
            stats=filled("Stats", min=[0.0], max=[0.5, 1.0, 1.0]),
            associatedFiles=files,
        )
        for kind, it in enumerate(properties, 1)
    ]
    groups = [filled("TensorGroup", name="g", tensorNames=["tensor1"])]
    return filled(
        "SubGraphMetadata",
        name=f"graph{at}",
        description="d",
        inputTensorMetadata=tensors[:1],
        outputTensorMetadata=tensors[1:],
        associatedFiles=files,
        inputProcessUnits=units,
        outputProcessUnits=units[:1],
        inputTensorGroups=groups,
        outputTensorGroups=groups,
        customMetadata=[filled("CustomMetadata", name="c", data=[0, 255, 7])],
    )


def metadata_of(*subgraphs, name="old"):
    return packed(filled("ModelMetadata", name=name, subgraphMetadata=list(subgraphs), minParserVersion="1.5.0"))


def test_every_field_survives_a_change(tmp_path):
    source = file_with(tmp_path, metadata_of(described()))
    assert stored_metadata(convert(source, tmp_path, quantize="float16")[0]) == stored_metadata(source)
    renamed, _ = convert(source, tmp_path, model_name="new")
    assert packed(read_metadata(renamed)) == metadata_of(described(), name="new")
    assert zipfile.ZipFile(renamed).namelist() == ["labels0.txt"]


@pytest.mark.parametrize(("io_type", "low", "high"), [("uint8", 0, 255), ("int8", -128, 127)])
def test_statistics_follow_the_type(tmp_path, io_type, low, high):
    np.save(tmp_path / "x.npy", values(4, 3, 4, 5))
    source = file_with(tmp_path, metadata_of(described()))
    path, _ = convert(source, tmp_path, quantize="int8", io_type=io_type, calibration=tmp_path / "x.npy")
    stats = read_metadata(path).subgraphMetadata[0].outputTensorMetadata[0].stats
    assert (list(stats.min), list(stats.max)) == ([low], [low + 128, high, high])


def test_axes_follow_the_layout(tmp_path):
    path, _ = convert(file_with(tmp_path, metadata_of(described())), tmp_path, channels_last="x")
    (graph,) = read_metadata(path).subgraphMetadata
    moved, kept = graph.inputTensorMetadata[0], graph.outputTensorMetadata[0]
    assert list(unpack(path).subgraphs[0].tensors[0].shape) == [1, 4, 5, 3]
    assert moved.dimensionNames == [b"batch", b"height", b"width", b"channel"]
    assert (moved.content.range.min, moved.content.range.max) == (1, 2)
    assert (kept.dimensionNames[1], kept.content.range.min) == (b"channel", 2)
    source = file_with(tmp_path, metadata_of(described(axes=(1, 2))))
    assert_refused("spans the axes 1 to 2", source, tmp_path, channels_last="x")


def test_descriptions_follow_their_signatures(tmp_path):
    path, _ = convert(file_with(tmp_path, metadata_of(described(0), described(1)), 2), tmp_path, signature="key1")
    assert [graph.name for graph in read_metadata(path).subgraphMetadata] == [b"graph1"]
    assert zipfile.ZipFile(path).namelist() == ["labels1.txt"]


def test_metadata_that_cannot_be_read_is_kept_only_while_it_is_true(tmp_path):
    newer = described()
    newer.inputProcessUnits[0].optionsType = 99
    for content, cause in [(metadata_of(newer), "newer than Tensorkiln"), (metadata_of(described())[:200], "corrupt")]:
        source = file_with(tmp_path, content)
        assert stored_metadata(convert(source, tmp_path)[0]) == content
        assert "metadata  " in tensorkiln("inspect", source)
        assert_refused(f"{cause}.*--task", source, tmp_path, channels_last="x")
