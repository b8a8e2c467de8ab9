"""Reads recordings."""

from __future__ import annotations

from pathlib import Path

import numpy

from afterglow._cli.kinds import Kind, kind_of
from afterglow._errors import Error
from afterglow._inputs.conversion import Array

_FRAMES_AT_ONCE = 1 << 20


def read_audio(path: Path, rate: int) -> Array:
    """One channel at `rate`. It goes in pieces, so that only the result is held whole."""
    import soundfile
    import soxr

    kind = kind_of(path)
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            resampler = soxr.ResampleStream(file.samplerate, rate, 1)
            pieces = []
            while len(piece := file.read(_FRAMES_AT_ONCE, "float32", always_2d=True)):
                pieces.append(resampler.resample_chunk(piece.mean(1)))
    except soundfile.LibsndfileError as error:
        cause = error.error_string if kind in (Kind.AUDIO, Kind.UNKNOWN) else f"it is {kind.value}"
        raise Error(f"{path} cannot be read as WAV, FLAC, Ogg or MP3: {cause}") from None
    return numpy.concatenate(
        [*pieces, resampler.resample_chunk(numpy.zeros(0, "float32"), last=True)]
    )
