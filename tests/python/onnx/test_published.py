"""Other projects' models, and those projects themselves through the alias."""

import json
import subprocess
from pathlib import Path

import numpy
import pytest
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from onnx_support import assert_close, expected_of
from PIL import Image, ImageDraw, ImageFont
from support import reloaded, run_python

import afterglow
from benchmarks.onnx_models import MODELS, VOICE, Published


def path_of(model):
    try:
        return model.path()
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip(f"{model.place} cannot be downloaded")


def cosines(a, b):
    return (a * b).sum(-1) / numpy.linalg.norm(a, axis=-1) / numpy.linalg.norm(b, axis=-1)


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    model = MODELS[name]
    compiled = reloaded(afterglow.compile(path := path_of(model)))
    for feed in map(model.feed, model.sizes):
        actual, expected = compiled(**feed), expected_of(path, feed)
        if name == "MiniLM, quantized":  # one activation that tips a level moves all later ones
            assert cosines(actual, expected[0]).min() > 0.99
        else:
            assert_close(actual, expected, 1e-3 if name == "piper" else 1e-4)


def with_and_without_the_alias(code, folder):
    """What the code prints as JSON."""
    alias = "import afterglow; afterglow.onnx.replace_onnxruntime()\n"
    plain = "import onnxruntime; onnxruntime.disable_telemetry_events()\n"
    end = "\nimport onnxruntime; print(json.dumps([onnxruntime.__version__, result]))"
    (version, ours), (_, theirs) = (
        json.loads(run_python(f"import json\n{start}{code}{end}", cwd=folder).splitlines()[-1])
        for start in (alias, plain)
    )
    assert "afterglow" in version
    return ours, theirs


def test_magika(tmp_path):
    code = f"import magika; result = magika.Magika().identify_path({__file__!r}).output.label"
    assert with_and_without_the_alias(code, tmp_path) == ("python", "python")


def test_rapidocr(tmp_path):
    image = Image.new("RGB", (640, 200), "white")
    ImageDraw.Draw(image).text(
        (30, 30), "Good morning\nRoom 2048", "black", ImageFont.load_default(48)
    )
    image.save(tmp_path / "page.png")
    code = "import rapidocr; result = rapidocr.RapidOCR()('page.png').txts"
    ours, theirs = with_and_without_the_alias(code, tmp_path)
    assert ours == theirs == ["Good morning", "Room 2048"]


def test_silero_vad(tmp_path):
    text = "Good morning to you all."
    subprocess.run(["espeak-ng", "-w", tmp_path / "speech.wav", text], check=True)
    code = """
import numpy, silero_vad, soundfile, soxr, torch
audio = numpy.pad(soxr.resample(*soundfile.read("speech.wav", dtype="float32"), 16000), 16000)
result = silero_vad.get_speech_timestamps(torch.from_numpy(audio), silero_vad.load_silero_vad(True))
"""
    ours, theirs = with_and_without_the_alias(code, tmp_path)
    assert ours
    assert ours == theirs


def test_piper(tmp_path):
    voice = path_of(MODELS["piper"])
    path_of(Published(VOICE[0], f"{VOICE[1]}.json", dict, []))
    code = f"""
import piper
voice = piper.PiperVoice.load({str(Path(voice))!r})
quiet = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = [next(voice.synthesize("Hello there.", x)) for x in (quiet, None)]
result = [chunk.audio_float_array.tolist() for chunk in chunks]
"""
    (quiet, noisy), (expected, _) = with_and_without_the_alias(code, tmp_path)
    numpy.testing.assert_allclose(quiet, expected, rtol=0, atol=1e-3)
    assert noisy != quiet
    assert 0.5 < numpy.std(noisy) / numpy.std(quiet) < 2
