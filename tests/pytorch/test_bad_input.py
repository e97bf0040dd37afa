"""Files that are no exported program, are damaged, or hold what cannot be converted."""

import json
import zipfile

import pytest
import torch
from harness import Converted, RefusedError, assert_all_close
from programs import Function, arrays, caller, export, floats
from torch import nn

X = floats(2, 4)


def refused(path, pattern):
    with pytest.raises(RefusedError, match=f"(?s){path.name}.*{pattern}"):
        Converted(path)
    assert not path.with_suffix(".tflite").exists()


def repacked(path, ending="", edit=None, compression=zipfile.ZIP_STORED):
    """The archive with `edit` applied to the JSON of one entry."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in entries.items():
            if edit and name.endswith(ending):
                edit(parsed := json.loads(content))
                content = json.dumps(parsed)
            archive.writestr(name, content)
    return path


@torch.library.custom_op("mine::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)


def test_unknown_ops_are_listed_together(tmp_path):
    module = nn.Sequential(Function(lambda x: twice(x)), nn.ReLU(), nn.Sequential(Function(torch.linalg.pinv)))
    refused(export(tmp_path, module, [X]), r'programs.py:\d+: node "0/twice.*mine.twice.*node "2.0/.*linalg_pinv')


@pytest.mark.parametrize("decomposed", [False, True])
def test_dropout_in_training_mode(tmp_path, decomposed):
    module = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
    refused(export(tmp_path, module, [X], decomposed=decomposed), r'node "1/.*training mode.*eval\(\)')
    assert Converted(export(tmp_path, module.eval(), [X], decomposed=decomposed)).ops == {"FULLY_CONNECTED": 1}


ATTENTION = Function(lambda layer, x: layer(x, x, x, need_weights=False)[0], nn.MultiheadAttention(4, 2, 0.5))


@pytest.mark.parametrize("module", [Function(lambda lstm, x: lstm(x)[0], nn.LSTM(4, 4, 2, dropout=0.5)), ATTENTION])
def test_dropout_within_a_layer(tmp_path, module):
    refused(export(tmp_path, module, [X]), "training mode")


def test_torchscript(tmp_path):
    # The newest torch cannot write one any more.
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        for entry in ("data.pkl", "code/__torch__.py", "constants.pkl", "version"):
            archive.writestr(f"model/{entry}", "")
    refused(tmp_path / "model.pt", "TorchScript.*torch.export.save")


@pytest.mark.parametrize("is_archive", [True, False])
def test_a_state_dict(tmp_path, is_archive):
    torch.save(nn.Linear(4, 4).state_dict(), tmp_path / "model.pt2", _use_new_zipfile_serialization=is_archive)
    refused(tmp_path / "model.pt2", "state_dict.*torch.export.save")


def test_a_newer_schema(tmp_path):
    def newer(program):
        program["schema_version"]["major"] += 1
        program["graph_module"] = "something else"

    path = repacked(export(tmp_path, nn.ReLU(), [X]), "models/model.json", newer)
    refused(path, "schema is 9.*newer.*torch.export.save")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("storage_offset", {"as_int": 1}),
        ("storage_offset", {"as_int": -1}),
        ("sizes", [{"as_int": 2**62}, {"as_int": 4}]),
        ("sizes", [{"as_int": 2}, {"as_int": 4}]),
        ("strides", [{"as_int": 2**62}, {"as_int": 1}]),
        ("strides", []),
    ],
)
def test_a_weight_that_does_not_fit(tmp_path, field, value):
    def edit(weights):
        weights["config"]["weight"]["tensor_meta"][field] = value

    refused(repacked(export(tmp_path, nn.Linear(4, 4), [X]), "weights_config.json", edit), "the weight 'weight'")


@pytest.mark.parametrize(
    ("function", "name", "sizes"),
    [
        (lambda x: x.movedim((0, 1), (1, 0)), "movedim", [4]),
        (lambda x: x.diag_embed(0, 1, 0), "xs_0", [2, 4, 4]),
        (lambda x: torch.cat([x.flip(1)[:, 1:3], x], 1), "flip", [2, 4, 4]),
        (lambda x: torch.cat([x.flip(1)[:, 1:3], x], 1), "cat", [2, 7]),
        (lambda x: torch.cat([x.flip(1)[:, 1:3], x], 1), "cat", [2**31 - 1, 6]),
    ],
)
def test_a_declared_shape_that_is_wrong(tmp_path, function, name, sizes):
    def edit(program):
        program["graph_module"]["graph"]["tensor_values"][name]["sizes"] = [{"as_int": size} for size in sizes]

    refused(repacked(export(tmp_path, function, [X]), "models/model.json", edit), "it gives tensor<")


def test_a_transform_whose_tables_would_fill_the_memory(tmp_path):
    refused(export(tmp_path, lambda x: torch.fft.fft(x, 3**17).real, [X]), "a transform of over")


@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
def test_a_file_that_is_cut_short(tmp_path, share):
    path = export(tmp_path, nn.Linear(4, 400), [X])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    refused(path, "cut short")


@pytest.mark.parametrize("width", [4, 1024], ids=["checked in turn", "checked on other cores"])
def test_a_damaged_weight(tmp_path, width):
    module = nn.Linear(width, width)
    path, stored = export(tmp_path, module, [floats(2, width)]), arrays(module.weight)[0].tobytes()
    path.write_bytes(path.read_bytes().replace(stored, stored[::-1]))
    refused(path, "weight_0 does not match its checksum")


def test_a_renamed_and_compressed_archive_is_ordinary(tmp_path):
    module = nn.Linear(4, 4)
    path = repacked(export(tmp_path, module, [X]), compression=zipfile.ZIP_DEFLATED)
    assert_all_close(caller(Converted(path.rename(tmp_path / "my model (1).zip")).content)(X), arrays(module(X)))
