"""Parses the command line, and turns what happens into text and an exit code."""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import afterglow
from afterglow import _core
from afterglow._cli import commands, generating, generator_commands
from afterglow._cli.errors import message_for, warn
from afterglow._cli.kinds import kind_of
from afterglow._cli.sources import GeneratorSource, open_source
from afterglow._errors import UsageError

_FAILURE, _BAD_USAGE, _INTERRUPTED = 1, 2, 130
_EPILOG = """\
Opening a .pt, .pt2 or .agx file can run any code, so it must be trusted. An .afterglow or .onnx
file need not be. The exit code is 0 for success, 1 for an error or a mismatch, and 2 for wrong
usage."""


def _positive(kind: type) -> Callable[[str], Any]:
    def positive_number(text: str) -> Any:
        if not 0 < (number := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return number

    return positive_number


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    if not (name and value.isdecimal() and int(value) > 0):
        raise argparse.ArgumentTypeError(f"must be like length=64, and above 0, not {text}")
    return name, int(value)


def _add_threads(add: Callable[..., Any]) -> None:
    add("--threads", type=_positive(int), metavar="N", help="by default, all that may be used")


def _add_targets(add: Callable[..., Any]) -> None:
    targets = [target.name for target in _core.targets() if "_on_" not in target.name]
    add(
        "--targets",
        nargs="+",
        choices=targets,
        metavar="TARGET",
        help=f"of {', '.join(targets)}; by default this CPU's",
    )
    add(
        "--for-threads",
        type=_positive(int),
        metavar="N",
        help="how many threads the work is cut up for, by default 8; it runs on any number",
    )


def _add_precision(add: Callable[..., Any]) -> None:
    add(
        "--precision",
        choices=[*_core.Precision.__members__, "int4"],
        default="float32",
        help="of convolutions and linear layers; outside generators, int4 means int4_weights "
        "(default: %(default)s)",
    )
    add(
        "--calibration",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE",
        help="real inputs: one call's tensors in each .npz or .npy file; for a model by its name, "
        "also text with one sample a line, images or recordings",
    )
    add("--float-layers", nargs="+", default=[], metavar="NAME", help="layers that stay in float32")


def _shared_arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument
    add(
        "model",
        help="an .onnx, .pt2, TorchScript .pt or .afterglow file, or a Hugging Face or timm name "
        "or folder",
    )
    add(
        "-i",
        "--inputs",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="one call's tensors: .npy files in order, or an .npz; by default a .pt2's own, "
        "or except for run, made-up ones",
    )
    add(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="of made-up inputs, such as batch=8; once for each, by the names that explain lists",
    )
    _add_threads(add)
    add("--json", action="store_true", help="print one JSON object")
    add = parser.add_argument_group(
        "for a model that is not compiled yet, or saved in float32"
    ).add_argument
    _add_precision(add)
    add(
        "--max-error",
        type=_positive(float),
        metavar="E",
        help="keep layers in float32 until the outputs' relative error is this small",
    )
    add("--no-winograd", dest="winograd", action="store_false", help="use only direct convolutions")
    return parser


def _add_generator_commands(group: Any) -> None:
    def command(name: str, action: Callable[..., commands.Outcome], summary: str) -> Any:
        own = group.add_parser(name, help=summary, description=summary)
        own.set_defaults(generator_action=action, json=False)
        own.add_argument(
            "model", help="an .afterglow or .agx file, or a Hugging Face name or folder"
        )
        _add_threads(own.add_argument)
        _add_precision(own.add_argument_group("for a model that is not compiled yet").add_argument)
        return own.add_argument

    add = command("chat", generating.chat, "talk to a language model, a line at a time")
    add("--system", metavar="TEXT", help="the system prompt")
    add(
        "--max-new-tokens",
        type=_positive(int),
        default=1024,
        metavar="N",
        help="in a reply (default: %(default)s)",
    )
    add("--temperature", type=float, metavar="T", help="0 is greedy; by default as the model says")
    add("--top-p", type=float, metavar="P", help="sample from so much of the probability")
    add("--seed", type=int, metavar="N", help="makes sampling repeatable")
    add = command("transcribe", generating.transcribe, "turn a recording into text, with Whisper")
    add("audio", type=Path, help="a WAV, FLAC, Ogg or MP3 file of any length")
    add("--language", help="a name or a code; by default it is detected")
    add("--task", choices=["transcribe", "translate"], help="the latter gives English")
    add("--beams", dest="num_beams", type=_positive(int), metavar="N", help="by default 1")
    add("--timestamps", action="store_true", help="print when each line is said")
    add("--json", action="store_true", help="print one JSON object")


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "afterglow",
        description="Compiles PyTorch and ONNX models to native CPU code.",
        epilog=_EPILOG,
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"afterglow {afterglow.__version__}")
    parser.add_argument(
        "--cmake-dir", action="store_true", help="print the folder for CMake's afterglow_DIR"
    )
    parser.add_argument(
        "--pkg-config-dir", action="store_true", help="print the folder for PKG_CONFIG_PATH"
    )
    group = parser.add_subparsers(dest="command", metavar="COMMAND")
    shared = _shared_arguments()

    def command(
        name: str, action: Callable[..., commands.Outcome], summary: str
    ) -> Callable[..., Any]:
        own = group.add_parser(
            name,
            help=summary,
            description=summary,
            parents=[shared],
            epilog=_EPILOG,
            formatter_class=layout,
        )
        own.set_defaults(action=action)
        return own.add_argument

    add = command("compile", commands.compile_model, "save a model as an .afterglow or .agx file")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="by default beside the model, or for a name or a folder here. An .agx file holds "
        "machine code for the --targets",
    )
    _add_targets(add)
    add = command("run", commands.run, "call a model once")
    add("-o", "--output", type=Path, metavar="FILE", help="an .npz or .npy file; or else print")
    add = command("bench", commands.bench, "time a model")
    add("--seconds", type=_positive(float), default=2.0, help="for how long (default: %(default)s)")
    add("--profile", action="store_true", help="also time each kernel")
    add("--table", action="store_true", help="with --profile, list every kernel")
    add = command("explain", commands.explain, "show a model's inputs, outputs and kernels")
    add("--table", action="store_true", help="list every kernel and layer")
    add("--dot", type=Path, metavar="FILE", help="also write the graph for Graphviz")
    add = command(
        "verify", commands.verify, "check a model against PyTorch, ONNX Runtime or the interpreter"
    )
    add("--tolerance", type=float, metavar="E", help="the largest error, over the largest output")
    add = command("bundle", commands.bundle, "make a standalone library, a C header and weights")
    add("-o", "--output", type=Path, default=Path(), metavar="FOLDER", help="by default, this one")
    add("--name", default="model", help="of the files and C functions (default: %(default)s)")
    _add_targets(add)
    add("--runtime", action="store_true", help="hold the small runtime, so that sizes may vary")
    add(
        "--runtime-library",
        dest="runtime",
        type=Path,
        metavar="FILE",
        help="the same, with this libafterglow_runtime.a, as for another architecture",
    )
    add("--shared", action="store_true", help="make a shared library, and not a static one")
    add("--cc", metavar="COMMAND", help="the C compiler")
    _add_generator_commands(group)
    return parser


def _as_json(value: Any) -> Any:
    """JSON has no NaN, infinity or complex numbers, so those become strings."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    is_spelled = isinstance(value, Path | complex) or (
        isinstance(value, float) and not math.isfinite(value)
    )
    return str(value) if is_spelled else value


def _act(options: argparse.Namespace) -> commands.Outcome:
    for path in [*(getattr(options, "inputs", None) or ()), *options.calibration]:
        kind_of(path)  # a wrong name should not wait for a download or the compiler
    if "generator_action" in options:
        return cast("commands.Outcome", options.generator_action(options))
    options.sizes = dict(options.size)
    options.fixes_shapes = options.command == "bundle" and not options.runtime
    if options.sizes and (options.inputs or options.command == "run"):
        raise UsageError("--size is for made-up inputs, and not for --inputs or run")
    if isinstance(source := open_source(options), GeneratorSource):
        return generator_commands.perform(source, options)
    return cast("commands.Outcome", options.action(source, options))


def _show_warning(message: Warning | str, category: type, *_: Any) -> None:
    if category in (
        afterglow.FallbackWarning,
        afterglow.PrecisionWarning,
        afterglow.ContextWarning,
        afterglow.VersionWarning,
    ):
        warn(message)


def _perform(options: argparse.Namespace) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        outcome = _act(options)
    if options.json or outcome.text:
        print(json.dumps(_as_json(outcome.facts)) if options.json else outcome.text, flush=True)
    return 0 if outcome.ok else _FAILURE


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.cmake_dir or options.pkg_config_dir:
        print(Path(_core.__file__).with_name("cmake" if options.cmake_dir else "pkgconfig"))
        return 0
    if options.command is None:
        parser.error("name a command")
    try:
        return _perform(options)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or leaving would fail too
        return _FAILURE
    except (UsageError, afterglow.Error, OSError, ValueError, MemoryError, ImportError) as error:
        message = message_for(error)
        print(f"afterglow: error: {message}", file=sys.stderr)
        if options.json:
            print(json.dumps({"error": message}))
        return _BAD_USAGE if isinstance(error, UsageError) else _FAILURE
