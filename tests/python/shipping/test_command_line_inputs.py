"""The inputs that the command line converts, and those that it makes up."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.jit._serialization import save as save_script
from torch.jit._trace import trace

import afterglow
from afterglow._inputs.conversion import converted


@pytest.mark.parametrize(
    ("values", "given", "wanted"),
    [
        ([-(2**31), 5], "int32", "int64"),
        ([-(2**31), 2**31 - 1], "int64", "int32"),
        ([0, 1], "int64", "bool"),
        ([True, False], "bool", "float32"),
        ([0.5, np.nan, -np.inf], "float64", "float32"),
        ([2**24, -(2**63)], "int64", "float32"),
        ([3.0, -0.0], "float32", "uint8"),
        ([1.5, np.nan], "float64", "bfloat16"),
        ([2 + 0j], "complex128", "int8"),
        ([1.5], "float32", "complex64"),
        ([], "float64", "bool"),
        (7, "uint16", "int64"),
    ],
)
def test_a_conversion_that_loses_nothing(values, given, wanted):
    array = np.array(values, given)
    result = converted("x", array, wanted)
    assert (result.dtype, result.shape) == (wanted.replace("bfloat16", "float32"), array.shape)
    np.testing.assert_array_equal(result, array)


@pytest.mark.parametrize(
    ("value", "given", "wanted"),
    [
        (2**31, "int64", "int32"),
        (-1, "int8", "uint8"),
        (2**64 - 1, "uint64", "int64"),
        (2, "int64", "bool"),
        (np.nan, "float32", "bool"),
        (0.1, "float64", "float32"),
        (1e300, "float64", "float32"),
        (2**53 + 1, "int64", "float64"),
        (2**63 - 1, "int64", "float32"),
        (2.0**63, "float64", "int64"),
        (np.nan, "float32", "int32"),
        (257.0, "float32", "bfloat16"),
        (1j, "complex64", "float32"),
    ],
)
def test_a_conversion_that_would_change_a_value(value, given, wanted):
    with pytest.raises(afterglow.InputError) as caught:
        converted("x", np.array([[1, value], [value, 0]], given), wanted)
    start = f"argument 'x': expected dtype {wanted}, got {given}, whose value {value} at [0, 1]"
    assert str(caught.value).startswith(start)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(20, 8)

    def forward(self, input_ids, attention_mask, scale):
        return torch.where(attention_mask[..., None], self.table(input_ids), 0) * scale


@pytest.fixture
def tagger(command):
    model = Tagger().eval()
    example = torch.ones(2, 6, dtype=torch.long), torch.ones(2, 6, dtype=torch.bool), torch.ones(8)
    axes = {0: Dim("batch"), 1: Dim("length", max=100)}
    program = torch.export.export(model, example, dynamic_shapes=(axes, axes, None))
    torch.export.save(program, "m.pt2")
    afterglow.compile(program, example).save("m.afterglow")
    return model


@pytest.mark.parametrize("model", ["m.pt2", "m.afterglow"])
def test_inputs_are_converted(model, tagger, command):
    ids, mask = np.array([[3, 4, 5]], np.int32), np.array([[1, 1, 0]])
    np.savez("x.npz", input_ids=ids, attention_mask=mask, scale=np.full(8, 0.5))
    command(f"run {model} -i x.npz -o y.npy")
    expected = tagger(torch.tensor(ids), torch.tensor(mask).bool(), 0.5)
    np.testing.assert_array_equal(np.load("y.npy"), expected.detach())
    np.savez("x.npz", input_ids=ids, attention_mask=mask, scale=np.full(8, 0.1))
    error = command(f"run {model} -i x.npz", 1)["error"]
    assert "x.npz: argument 'scale'" in error
    assert 'x.astype("float32")' in error


def test_torchscript_gets_dtypes_that_it_runs_on(command):
    model = nn.Linear(4, 2)
    save_script(trace(model, torch.ones(1, 4)), "m.pt")
    for dtype in ("float64", "uint8"):
        np.save("x.npy", np.ones((1, 4), dtype))
        command("run m.pt -i x.npy -o y.npy")
        np.testing.assert_allclose(np.load("y.npy"), model(torch.ones(1, 4)).detach(), atol=1e-6)
    np.save("x.npy", np.full((1, 4), 0.1))
    assert "value 0.1 at [0, 0] would change" in command("run m.pt -i x.npy", 1)["error"]


def shapes(command, line):
    facts = command(f"bench {line} --seconds 0.001")
    assert facts["inputs_are_made_up"]
    return [row["shape"] for row in facts["inputs"]]


def test_made_up_sizes_are_within_the_ranges(tagger, command):
    assert shapes(command, "m.afterglow") == [[1, 100], [1, 100], [8]]
    assert shapes(command, "m.afterglow --size batch=3 --size length=7")[0] == [3, 7]
    assert command("verify m.afterglow")["ok"]
    assert "to 100" in command("bench m.afterglow --size length=101", 2)["error"]
    assert "but batch, length" in command("bench m.afterglow --size width=1", 2)["error"]
    assert command("bundle m.afterglow")["inputs"][0]["shape"] == ["batch", "length"]
    assert "cannot be fixed" in command("bundle m.afterglow --size length=9", 2)["error"]

    name = command("explain m.pt2")["inputs"][0]["shape"][1]
    assert shapes(command, f"m.pt2 --size {name}=9")[0] == [1, 9]
    assert command(f"bundle m.pt2 --size {name}=9")["inputs"][0]["shape"] == [1, 9]
    assert command("bundle --runtime m.pt2 --for-threads 2")["inputs"][0]["shape"][1] == name


def test_a_program_without_its_example(tagger, command):
    program = torch.export.load("m.pt2")
    program.example_inputs = None
    torch.export.save(program, "bare.pt2")
    assert shapes(command, "bare.pt2")[0] == [1, 100]


def test_made_up_sizes_meet_the_conditions(command):
    def patches(image):
        return image.unflatten(2, (-1, 5)).unflatten(4, (-1, 3)).sum((3, 5))

    axes = {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}
    afterglow.compile(patches, torch.ones(2, 3, 20, 12), dynamic_shapes=(axes,)).save("m.afterglow")
    assert shapes(command, "m.afterglow") == [[1, 3, 225, 225]]
    error = command("bench m.afterglow --size image.shape[2]=11", 2)["error"]
    assert "choose other sizes" in error

    derived = {1: 6 * Dim("n") + 1}
    afterglow.compile(nn.ReLU().eval(), torch.ones(2, 19), dynamic_shapes=(derived,)).save(
        "n.afterglow"
    )
    assert shapes(command, "n.afterglow") == [[2, 127]]


def test_a_check_of_the_data_is_not_taken_for_one_of_sizes(command):
    def last_marked(input_ids):
        positions = (input_ids == 2).nonzero()
        torch._check(positions.shape[0] > 0)
        return positions[-1]

    ids, axes = torch.full((2, 5), 2), {0: Dim.AUTO, 1: Dim.AUTO}
    afterglow.compile(last_marked, ids, dynamic_shapes=(axes,)).save("m.afterglow")
    assert shapes(command, "m.afterglow") == [[1, 128]]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.complex64])
def test_dtypes_that_the_graph_or_numpy_lacks(dtype, command):
    afterglow.compile(lambda x: x * 2, torch.ones(3, dtype=dtype)).save("m.afterglow")
    assert shapes(command, "m.afterglow") == [[3]]
    assert command("verify m.afterglow")["ok"]
    np.save("x.npy", np.array([1.5, 2, 3]))
    command("run m.afterglow -i x.npy -o y.npy")
    assert np.load("y.npy").tolist() == [3, 4, 6]
