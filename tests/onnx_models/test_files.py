"""External data, and files that must be refused with their cause."""

import numpy as np
import onnx
import pytest
from graphs import check_converted, i64, parse, save
from harness import Converted, RefusedError, assert_close, run, tensorkiln
from harness import values as v

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4096\n"


def dense(**options):
    return parse("(float[1,32] x) => (y) { [layer] y = MatMul(x, w) }", w=v(32, 32), **options)


def with_data(folder, location="model.data", **entries):
    """A model whose weights the caller is to put at `location`."""
    model = dense()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    return save(folder, model)


def assert_refused(path, cause, *flags):
    with pytest.raises(RefusedError, match=f"(?s){path.name}.*{cause}"):
        Converted(path, *flags)
    assert not path.with_suffix(".tflite").exists()


@pytest.mark.parametrize(("location", "offset"), [("model.data", 0), ("./data/w", 3), ("data\\w", 2**31 + 8)])
def test_external_data(tmp_path, location, offset):
    path, data = with_data(tmp_path, location, offset=offset, length=4096), tmp_path / location.replace("\\", "/")
    data.parent.mkdir(exist_ok=True)
    with data.open("wb") as file:
        file.seek(offset)
        file.write(v(32, 32).tobytes())
    check_converted(path, [v(1, 32)], oracle=lambda _, x: [x @ v(32, 32)])


def test_a_snapshot_of_links_as_hugging_face_caches_it(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    with_data(blobs).rename(blobs / "1a")
    (blobs / "2b").write_bytes(v(32, 32).tobytes())
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to("../blobs/1a")
    (snapshot / "model.data").symlink_to("../blobs/2b")
    assert_close(run(tmp_path, snapshot / "model.onnx", v(1, 32))["y"], v(1, 32) @ v(32, 32))


@pytest.mark.parametrize("location", ["../other", "..\\other", "sub/../../other", "{}/other", "link", "up/other"])
def test_data_outside_the_folder_is_not_read(tmp_path, location):
    (tmp_path / "other").write_bytes(v(32, 32).tobytes())
    path = with_data(tmp_path / "model", location.format(tmp_path))
    (path.parent / "link").symlink_to("../other")
    (path.parent / "up").symlink_to("..")
    assert_refused(path, "outside the model's folder")


@pytest.mark.parametrize(
    ("content", "entries", "cause"),
    [
        (None, {}, "'w'.*model.data' cannot be read.*keep the model's data files beside it"),
        (POINTER, {}, "model.data.*Git LFS pointer.*git lfs pull"),
        (bytes(100), {}, "model.data.*cut short"),
        (bytes(4096), {"offset": 2**64 - 1}, "cut short"),
        (bytes(4096), {"length": 16}, "does not fit"),
    ],
    ids=["missing", "pointer", "short", "offset", "length"],
)
def test_bad_data(tmp_path, content, entries, cause):
    if content:
        (tmp_path / "model.data").write_bytes(content)
    assert_refused(with_data(tmp_path, **entries), cause)


def test_the_output_does_not_replace_the_data(tmp_path):
    path, data = with_data(tmp_path), tmp_path / "model.data"
    data.write_bytes(v(32, 32).tobytes())
    with pytest.raises(RefusedError, match=r"model\.data"):
        tensorkiln("convert", path, "-o", data)
    assert data.read_bytes() == v(32, 32).tobytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [(POINTER, "Git LFS"), (b"", "empty"), (dense().SerializeToString()[:2000], "cut short")],
    ids=["pointer", "empty", "short"],
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    assert_refused(tmp_path / "model.onnx", cause)


@pytest.mark.parametrize("name", ["model", "MODEL.ONNX", "model.pb"])
def test_the_name_of_the_file_does_not_matter(tmp_path, name):
    check_converted(save(tmp_path, dense(), name), [v(1, 32)])


CALLS_ITSELF = '<domain: "local", opset_import: ["" : 21, "local" : 1]> Again (x) => (y) { y = local.Again(x) }'


@pytest.mark.parametrize(
    ("nodes", "options", "cause"),
    [
        ("[a] h = Add(x, y) [b] y = Neg(h)", {}, "cycle through the nodes 'a', 'b'"),
        ("y = Neg(x)", {"opset": 99}, "opset 99, but the newest known is"),
        ("y = Neg(x)", {"opset": 6}, "opset 6, but the oldest known is 7.*version_converter"),
        ("[a] y = Add(x, nowhere)", {}, '"a".*gives .nowhere.'),
        ("[a] y = Neg(x) [b] y = Abs(x)", {}, "'a' and 'b' both give 'y'"),
        ("[a] y = Relu<slope = 2>(x)", {}, '"a".*attribute .slope.'),
        ("[a] y = Relu(x, x)", {}, '"a".*input 1'),
        ("[a] y = MatMul(x, x)", {}, '"a".*MatMul'),
        ("[a] y = Softmax<axis = 5>(x)", {}, '"a".*5'),
        ("y = local.Again(x)", {"functions": CALLS_ITSELF}, "calls itself"),
        ("y = SequenceConstruct(x)", {}, "output 'y' is not a tensor.*--outputs"),
    ],
)
def test_bad_graphs(tmp_path, nodes, options, cause):
    assert_refused(save(tmp_path, parse(f"(float[2,3] x) => (y) {{ {nodes} }}", **options)), cause)


@pytest.mark.parametrize(
    ("shape", "sizes"), [([1, 2**24], [1, 2**24 + 1]), ([1, 2**24 + 1], [1, 2**24]), ([4, 7], [2**54, 2**24 - 1])]
)
def test_a_resize_past_the_limit(tmp_path, shape, sizes):
    model = parse(f'(float{shape} x) => (y) {{ [a] y = Resize<mode = "cubic">(x, "", "", sizes) }}', sizes=i64(*sizes))
    assert_refused(save(tmp_path, model), '"a".*over 16777216 positions')


@pytest.mark.parametrize(
    ("attributes", "length", "size", "taps"),
    [
        ('mode = "cubic"', 4, 2**24, 4),
        ('mode = "cubic"', 4, 2**20 + 1, 4),
        ('mode = "cubic", antialias = 1', 2**22, 2**15, 512),
        ('mode = "linear", antialias = 1', 2**22, 2**21, 4),
    ],
)
def test_a_filter_with_too_many_weights(tmp_path, attributes, length, size, taps):
    graph = f'(float[1,{length}] x) => (y) {{ [a] y = Resize<{attributes}>(x, "", "", sizes) }}'
    assert_refused(save(tmp_path, parse(graph, sizes=i64(1, size))), f'"a".*{taps} taps for {size} positions')


UNKNOWN = """(float[2] x, bool flag) => (float[2] y) %s {
    [first] h = local.Warp<factor = 2.5>(x)
    [second] g = com.microsoft.Novelty(h)
    y = If<then_branch = a () => (float[2] t) { [third] t = Unheard(g) },
           else_branch = b () => (e) { e = Neg(g) }>(flag)
}"""


@pytest.mark.parametrize("annotations", ["", "<float[2] h, float[2] g>"])
def test_unknown_ops_are_listed_together(tmp_path, annotations):
    with pytest.raises(RefusedError) as refusal:
        Converted(save(tmp_path, parse(UNKNOWN % annotations)))
    for words in (["Warp", "local", "first"], ["Novelty", "com.microsoft", "second"], ["Unheard", "ai.onnx", "third"]):
        assert any(all(word in line for word in words) for line in str(refusal.value).splitlines()), refusal.value


def test_unknown_ops_may_become_custom_ops(tmp_path):
    path = save(tmp_path, parse("(float[2] x) => (float[2] y) { y = local.Warp<factor = 2.5>(x) }"))
    tensorkiln("convert", path, "-o", tmp_path / "custom.tflite", "--allow-custom-ops")
    assert all(word in tensorkiln("opt", tmp_path / "custom.tflite") for word in ("tfl.custom", "Warp"))


def test_an_unknown_op_that_no_output_needs_is_left_out(tmp_path):
    path = save(tmp_path, parse("(float[2] x) => (y) { y = Neg(x) log = local.Print(y) }"))
    check_converted(path, [v(2)], oracle=lambda _, x: [np.negative(x)])
