"""Each file that the command line cannot read gets one line with the cause."""

import errno
import gzip
import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from safetensors.numpy import save as safetensors_of

import afterglow


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def zip_of(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "no numbers")


ARRAY = written(lambda file: np.save(file, np.ones(64, "float32")))
ARRAYS = written(lambda file: np.savez(file, x=np.ones(64, "float32")))
ANYWHERE = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "HTML page": b"\xef\xbb\xbf\n<!DOCTYPE html><html>",
    "GGUF": b"GGUF\x03\0\0\0",
    "safetensors": safetensors_of({"x": np.ones(2)}),
    "pickle": pickle.dumps([1.0]),
    "ZIP archive": written(zip_of),
    "compressed": gzip.compress(ARRAY),
    "truncated or damaged archive": ARRAYS[:100],
    "an image": written(lambda file: Image.new("RGB", (4, 4)).save(file, "JPEG")),
    "is text,": b"PK and BM are letters too\n",
    "UTF-16": "1,2".encode("utf-16"),
    "CSV": b"a,b\r\n1.5,2\r\n",
    "JSON": b"[[1, 2]]",
    "unknown kind": bytes(range(1, 200)),
}


@pytest.fixture(scope="module")
def model():
    return written(afterglow.compile(torch.nn.Linear(64, 2).eval(), torch.ones(64)).save)


@pytest.fixture
def refusal(command, model):
    Path("m.afterglow").write_bytes(model)

    def message(line):
        error = command(line, 1)["error"]
        assert command.stderr == f"afterglow: error: {error}\n"
        assert "\n" not in error
        return error

    return message


ROLES = [
    "explain {}",
    "transcribe {} m.afterglow",
    "run m.afterglow -i {}",
    "explain m.afterglow --precision int8 --calibration {}",
]


@pytest.mark.parametrize("line", ROLES)
def test_a_file_of_another_kind(line, refusal):
    for cause, contents in ANYWHERE.items():
        Path("file.bin").write_bytes(contents)
        error = refusal(line.format("file.bin"))
        assert error.startswith("file.bin")
        assert cause in error


def test_an_onnx_model_in_the_wrong_place(refusal):
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])), "m.onnx")
    assert refusal("explain m.onnx") == "m.onnx: its graph has no output"
    assert "m.onnx is no generator" in refusal("transcribe m.onnx m.afterglow")
    assert "m.onnx is an ONNX model" in refusal("run m.afterglow -i m.onnx")


@pytest.mark.parametrize("line", ROLES)
def test_a_file_that_does_not_open(line, refusal, monkeypatch):
    Path("folder").mkdir()
    assert "directory" in refusal(line.format("folder"))
    assert "gone.npy: No such file" in refusal(line.format("gone.npy"))

    def refuse(path, *args, **kwargs):  # since root may read anything
        if path.name == "secret":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        return original(path, *args, **kwargs)

    Path("secret").write_bytes(ARRAY)
    original = Path.open
    monkeypatch.setattr(Path, "open", refuse)
    assert refusal(line.format("secret")) == "secret: Permission denied"


def test_damaged_inputs(refusal):
    ragged = np.array([[1], [2, 3]], object)
    for cause, contents in [
        ("is truncated", ARRAY[:-8]),
        ("is truncated", ARRAY[:20]),
        ("is truncated", ARRAY[:3]),
        ("newer format", ARRAY[:6] + b"\x09" + ARRAY[7:]),
        ("damaged", ARRAY.replace(b"(64,)", b"((64,")),
        ("damaged", ARRAYS.replace(b"\x80\x3f", b"\x80\x3e", 1)),
        ("object array", written(lambda file: np.save(file, ragged))),
        ("object array", written(lambda file: np.savez(file, x=ragged))),
    ]:
        Path("x.npy").write_bytes(contents)
        assert cause in refusal("run m.afterglow -i x.npy")


def test_damaged_models(refusal, model):
    for cause, contents in [
        ("truncated", model[:-9]),
        ("newer", model[:12] + b"\x63" + model[13:]),
    ]:
        Path("bad.afterglow").write_bytes(contents)
        assert cause in refusal("bench bad.afterglow")

    torch.export.save(torch.export.export(torch.nn.ReLU(), (torch.ones(2),)), "m.pt2")
    with zipfile.ZipFile("m.pt2") as old, zipfile.ZipFile("new.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, b"99" if name.endswith("archive_version") else old.read(name))
    assert "version 99" in refusal("bench new.pt2")


@pytest.mark.parametrize("name", ["m.afterglw", "n.afterglow", "./m"])
def test_a_misspelt_file_is_not_looked_for_on_the_hub(name, refusal):
    assert refusal(f"bench {name}").endswith("No such file or directory; did you mean m.afterglow?")
