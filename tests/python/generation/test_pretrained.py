"""Pretrained models, their files, the C API and the command line."""

import functools
import io
import json
import pickle
import subprocess
from pathlib import Path

import pytest
import soundfile
import torch
import transformers
from generation_support import assert_same_tokens, compiled, divergence, seeded
from support import output_of, run_python

import afterglow
from afterglow._cli.audio import read_audio
from afterglow._cli.main import main
from benchmarks import models

SMOL, WHISPER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
SPOKEN = (
    "The morning train left the station a little after seven. "
    "Most of the people were reading the news. "
)


@functools.lru_cache(1)
def pretrained(name, kind=transformers.AutoModelForCausalLM):
    model = models.download(name, lambda: kind.from_pretrained(name, dtype="float32"))
    if model is None:
        pytest.skip(f"{name} cannot be downloaded")
    return model.requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("openai-community/gpt2", transformers.AutoModelForCausalLM),
        ("google/flan-t5-small", transformers.AutoModelForSeq2SeqLM),
        (SMOL, transformers.AutoModelForCausalLM),
    ],
)
def test_float32_gives_transformers_tokens(name, kind):
    model = pretrained(name, kind)
    side = "right" if model.config.is_encoder_decoder else "left"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(
        ["Translate to German: the house is small.", "Once upon a"],
        padding=True,
        return_tensors="pt",
    )
    generator = afterglow.compile_generator(model)
    assert_same_tokens(model, generator, inputs, max_new_tokens=12)
    assert_same_tokens(model, generator, inputs, max_new_tokens=8, num_beams=3)


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    pretrained(SMOL, transformers.AutoModelForCausalLM)
    folder = tmp_path_factory.mktemp("smol")
    assert main(["compile", SMOL, "--precision", "int8", "-o", str(folder / "m.afterglow")]) == 0
    return folder / "m.afterglow"


def test_a_file_has_the_tokenizer_and_needs_no_pytorch(smol):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    ids = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=False)
    run_python(
        f"""
        import sys, afterglow
        generator = afterglow.load("m.afterglow")
        ids = generator.tokenizer.apply_chat_template({QUESTION}, add_generation_prompt=True)
        assert ids == {ids}
        answer = generator.generate([ids], max_new_tokens=12)[0, len(ids):]
        assert "Paris" in generator.tokenizer.decode(answer)
        assert "torch" not in sys.modules and "transformers" not in sys.modules
        """,
        cwd=smol.parent,
    )
    model, inputs = pretrained(SMOL, transformers.AutoModelForCausalLM), torch.tensor([ids])
    assert divergence(afterglow.load(smol)(inputs).logits, model(inputs).logits) < 0.01
    assert smol.stat().st_size < 1.1 * model.num_parameters()


def test_chat_remembers_the_conversation(smol, monkeypatch, capsys):
    monkeypatch.setattr(
        "sys.stdin",
        io.TextIOWrapper(
            io.BytesIO(b"My name is Ada.\r\n\nWhat is my name?\r/clear\nWhat is my name?"),
            newline="\n",
        ),
    )
    assert main(["chat", str(smol), "--max-new-tokens", "12"]) == 0
    assert ["Ada" in line for line in capsys.readouterr().out.splitlines()][-2:] == [True, False]
    assert main(["run", str(smol)]) == 2
    assert "use `chat`" in capsys.readouterr().err


def test_a_compiled_file_chats(smol, monkeypatch, capsys):
    assert main(["compile", str(smol), "-o", code := str(smol.with_suffix(".agx"))]) == 0
    assert Path(code).stat().st_size < 1.05 * smol.stat().st_size
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(QUESTION[0]["content"].encode())))
    assert main(["chat", code, "--max-new-tokens", "12"]) == 0
    assert "Paris" in capsys.readouterr().out


def test_the_tokenizer_refuses_what_it_cannot_do(smol):
    tokenizer = afterglow.load(smol).tokenizer
    with pytest.raises(afterglow.InputError, match="continue_final_message"):
        tokenizer.apply_chat_template(QUESTION, continue_final_message=True)
    with pytest.raises(afterglow.InputError, match="not UTF-8"):
        tokenizer.encode(b"caf\xe9".decode(errors="surrogateescape"))


def test_a_checkpoint_without_a_head_is_refused(tmp_path, capsys):
    seeded("llama").model.save_pretrained(tmp_path)
    assert main(["compile", str(tmp_path), "-o", str(tmp_path / "m.afterglow")]) == 1
    assert "needs: lm_head.weight" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["saved", "compiled", "bundle"])
def test_the_c_api(form, tmp_path):
    generator = compiled("llama", "int8")[1]
    package = Path(afterglow._core.__file__).parent
    flags = [f"-I{package}/include", f"-L{package}", f"-Wl,-rpath,{package}"]
    if form == "saved":
        generator.save(file := tmp_path / "m.afterglow")
        flags += ["-lafterglow"]
    elif form == "compiled":
        generator.save_compiled(file := tmp_path / "m.agx")
        flags += ["-DLOAD=afterglow_generator_load_compiled", "-lafterglow_runtime"]
    else:
        library, header, file = generator.bundle(tmp_path, "chat")
        flags += ["-DLOAD=chat_load", f"-include{header}", library, "-lm", "-pthread"]
    source = Path(__file__).parents[3] / "examples/generate.c"
    output_of("cc", "-Wall", "-Werror", source, *flags, "-o", tmp_path / "generate")

    def run(*ids):
        return subprocess.run(
            ["./generate", file, *map(str, ids)],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    expected = " ".join(
        map(str, generator.generate([[5, 6, 7]], max_new_tokens=16, eos_token_id=None)[0, 3:])
    )
    assert [line.strip() for line in run(5, 6, 7).stdout.splitlines()] == [expected, expected]
    assert "outside the vocabulary" in run(500).stderr


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_saving_again_pickling_and_damage(family):
    generator, file = compiled(family)[1], io.BytesIO()
    pickle.loads(pickle.dumps(generator)).save(file)
    contents, settings = file.getvalue(), {"max_new_tokens": 9, "num_beams": 2}
    assert (
        afterglow.load(contents).generate([[5, 6]], **settings).tolist()
        == generator.generate([[5, 6]], **settings).tolist()
    )
    for place in (100, len(contents) // 2, len(contents) - 9):
        with pytest.raises(afterglow.FormatError, match="damaged"):
            afterglow.load(contents[:place] + bytes([contents[place] ^ 1]) + contents[place + 1 :])
        with pytest.raises(afterglow.FormatError, match="truncated"):
            afterglow.load(contents[:place])


class Speech:
    def __init__(self, folder):
        self.folder = folder
        self.model = pretrained(WHISPER, transformers.AutoModelForSpeechSeq2Seq)
        self.processor = transformers.AutoProcessor.from_pretrained(WHISPER)
        self.generator = afterglow.compile_generator(self.model, processor=self.processor)

    def say(self, text, voice="en-us"):
        subprocess.run(
            ["espeak-ng", "-v", voice, "-s", "150", "-w", self.folder / "a.wav", text], check=True
        )
        return read_audio(self.folder / "a.wav", 16000)

    def features(self, *recordings, **options):
        return dict(
            self.processor(list(recordings), sampling_rate=16000, return_tensors="pt", **options)
        )


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    return Speech(tmp_path_factory.mktemp("speech"))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"language": "English", "num_beams": 3},
        {"language": ["en", "<|de|>"], "task": "translate", "max_new_tokens": 20},
        {"return_timestamps": True, "prompt_ids": torch.tensor([50361, 8387])},
    ],
)
def test_whisper_gives_transformers_tokens(speech, settings):
    inputs = speech.features(speech.say(SPOKEN), speech.say("Guten Morgen, wie geht es dir?", "de"))
    assert_same_tokens(speech.model, speech.generator, inputs, **settings)


def test_a_long_recording(speech):
    samples = speech.say(
        SPOKEN
        + "A young woman opened her bag and took out a letter. " * 2
        + "Then she walked to the old library. "
        + SPOKEN * 3
    )
    assert len(samples) > 33 * 16000
    inputs = speech.features(
        samples, samples[:200000], truncation=False, padding="longest", return_attention_mask=True
    )
    settings = {"language": "en", "return_timestamps": True, "return_segments": True}
    actual, expected = (x.generate(**inputs, **settings) for x in (speech.generator, speech.model))
    assert actual["sequences"].tolist() == expected["sequences"].tolist()
    for ours, theirs in zip(actual["segments"][0], expected["segments"][0], strict=True):
        assert (ours["start"], ours["end"]) == pytest.approx(
            (float(theirs["start"]), float(theirs["end"]))
        )

    segments = speech.generator.transcribe(samples, language="en")
    assert segments[-1].end > 32
    assert "library" in "".join(segment.text for segment in segments)


def test_features_are_computed_in_the_model(speech):
    samples = speech.say(SPOKEN)
    expected = speech.model.generate(**speech.features(samples))[0].tolist()
    assert [x.tokens for x in speech.generator.transcribe(samples)] == [expected]
    assert speech.generator.transcribe([]) == []
    for given, settings, message in [
        (samples, {"language": "elvish"}, "does not know 'elvish'"),
        (samples, {"max_new_tokens": 9}, "drop the rest"),
        (samples, {"sampling_rate": 8000}, "resample"),
        (samples[None], {}, "one channel"),
        (samples * 32767, {}, "from about -1 to 1"),
        ("a.wav", {}, "reads files"),
    ]:
        with pytest.raises(afterglow.InputError, match=message):
            speech.generator.transcribe(given, **settings)


def test_the_transcribe_command(speech, capsys):
    file, audio = speech.folder / "w.afterglow", speech.folder / "stereo.flac"
    assert main(["compile", WHISPER, "--precision", "int8", "-o", str(file)]) == 0
    speech.say(SPOKEN)
    mono, rate = soundfile.read(speech.folder / "a.wav")
    soundfile.write(audio, mono[:, None].repeat(2, 1), rate)
    capsys.readouterr()
    afterglow.load(file).save_compiled(code := file.with_suffix(".agx"))
    for model in (file, code):
        assert main(["transcribe", str(model), str(audio), "--json", "--beams", "2"]) == 0
        assert "little after" in json.loads(capsys.readouterr().out)["text"]
    assert main(["transcribe", str(file), str(file)]) == 1
    assert "cannot be read as WAV" in capsys.readouterr().err
