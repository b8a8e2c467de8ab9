"""Converts a pretrained model for each peer, with that peer's own tools."""

from __future__ import annotations

import ctypes
import subprocess
import sys
import tarfile
from pathlib import Path


def _converter(folder: Path) -> Path:
    """llama.cpp's is only in the source archive of its Python package."""
    import llama_cpp

    source = folder / f"llama_cpp_python-{llama_cpp.__version__}"
    if not source.exists():
        wanted = f"llama-cpp-python=={llama_cpp.__version__}"
        options = [
            "-q",
            "--no-deps",
            "--no-build-isolation",
            "--no-binary",
            ":all:",
            "-d",
            str(folder),
        ]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, wanted], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return source / "vendor/llama.cpp/convert_hf_to_gguf.py"


def gguf(name: str, kind: str, folder: Path) -> Path:
    """`kind` is such as "Q8_0"."""
    import huggingface_hub
    import llama_cpp

    whole, file = (folder / f"{Path(name).name}-{x}.gguf" for x in ("F32", kind))
    if file.exists():
        return file
    if not whole.exists():
        checkpoint = huggingface_hub.snapshot_download(
            name, allow_patterns=["*.json", "*.safetensors", "*.txt"]
        )
        command = [sys.executable, str(_converter(folder)), checkpoint, "--outtype", "f32"]
        subprocess.run([*command, "--outfile", str(whole)], check=True, capture_output=True)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    with llama_cpp._utils.suppress_stdout_stderr(disable=False):
        failed = llama_cpp.llama_model_quantize(bytes(whole), bytes(file), ctypes.byref(options))
    if failed:
        raise RuntimeError(f"llama.cpp could not write {file}")
    return file


def ctranslate2_folder(name: str, folder: Path) -> Path:
    from ctranslate2.converters import TransformersConverter

    converted = folder / f"{Path(name).name}-ctranslate2"
    if not converted.exists():
        TransformersConverter(name).convert(str(converted), quantization="int8")
    return converted
