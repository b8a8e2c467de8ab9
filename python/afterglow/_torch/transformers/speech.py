"""Whisper's features, as a function that can be compiled."""

from __future__ import annotations

from typing import Any

import torch


class LogMel(torch.nn.Module):
    """From one window's samples to [1, band, frame], as WhisperFeatureExtractor computes them."""

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.samples: int = extractor.n_samples
        self._hop = extractor.hop_length
        self._window = torch.hann_window(extractor.n_fft)
        self._filters = torch.tensor(extractor.mel_filters, dtype=torch.float32)

    def forward(self, samples: torch.Tensor) -> torch.Tensor:
        spectra = torch.stft(
            samples, len(self._window), self._hop, window=self._window, return_complex=True
        )
        power = torch.view_as_real(spectra[:, :-1].mT).square().sum(-1)
        decibels = (power @ self._filters).clamp(min=1e-10).log10()
        return ((decibels.maximum(decibels.max() - 8) + 4) / 4).mT.unsqueeze(0).contiguous()
