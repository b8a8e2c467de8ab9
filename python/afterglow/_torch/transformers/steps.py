"""A transformers model as the functions that a generator is compiled from.

The decoder is only ever run for one token of one sequence, at a position that is a tensor. The
compiler makes prompts, batches and beams of that, so no model's code for those is traced.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from afterglow._errors import Error, UnsupportedError
from afterglow._torch.transformers import attention
from afterglow._torch.transformers.caches import Slots, gathered, own_cache, source_cache

#: For a model whose positions have no limit.
_LONGEST_CONTEXT = 1 << 20
_CHECKED_TOKENS = 4
#: More than a local attention's window, so that a step which counts from the last slot shows it.
_CHECKED_SLOTS = 4096


class _OnePosition(TorchFunctionMode):
    """Some models count `arange(seen, seen + 1)`, whose length a trace would not know."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.arange and [torch.is_tensor(x) for x in args] == [True, True]:
            return torch.arange(1, **kwargs or {}) + args[0]
        return function(*args, **kwargs or {})


class Step(torch.nn.Module):
    """Takes what src/generate/layout.h lists, and returns the logits of the next token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._parameters_of_model = inspect.signature(model.forward).parameters
        config = model.config.get_text_config(decoder=True)
        counts = ("num_hidden_layers", "num_decoder_layers", "decoder_layers")
        self.layers = max(getattr(config, name, None) or 0 for name in counts)
        #: Of the encoder's result, once that is known.
        self.source_width = 0

    def forward(
        self,
        token: torch.Tensor,
        position: torch.Tensor,
        slot: torch.Tensor,
        slots: torch.Tensor,
        source: Sequence[torch.Tensor],
        caches: list[torch.Tensor],
        source_caches: Sequence[torch.Tensor],
    ) -> torch.Tensor:
        own = Slots(position, slot, slots, caches)
        if not source:
            return self.decode(token, own)
        source_slots, length = source
        states = source_cache([gathered(x, source_slots) for x in source_caches], self.layers)
        # Only its shape is read, since the cache has what follows from it.
        encoded = torch.zeros(1, source_slots.shape[0], self.source_width)
        mask = torch.arange(source_slots.shape[0]).unsqueeze(0) < length
        return self.decode(token, own, states, encoded, mask)

    def decode(
        self,
        token: torch.Tensor,
        slots: Slots,
        states: Any = None,
        encoded: torch.Tensor | None = None,
        source_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        cache, mask = (
            own_cache(slots, self.layers),
            torch.ones(1, slots.all.shape[0], dtype=torch.bool),
        )
        optional: dict[str, Any]
        if states is None:
            given = {"input_ids": token.view(1, 1)}
            optional = {"attention_mask": mask, "position_ids": slots.position.view(1, 1)}
        else:
            cache = EncoderDecoderCache(cache, states)
            given = {
                "decoder_input_ids": token.view(1, 1),
                "encoder_outputs": BaseModelOutput(encoded),
            }
            optional = {"attention_mask": source_mask, "decoder_attention_mask": mask}
        given |= {k: v for k, v in optional.items() if k in self._parameters_of_model}
        given["cache" if "cache" in self._parameters_of_model else "past_key_values"] = cache
        with _OnePosition():
            logits: torch.Tensor = self.model(**given, use_cache=True, return_dict=True).logits
        return logits[0, 0].float()


class Encode(torch.nn.Module):
    """From one input to the keys and values of cross-attention, each [head, position, feature]."""

    def __init__(self, step: Step, dtype: torch.dtype) -> None:
        super().__init__()
        self.model = step.model
        self._step = (step,)  # as no submodule, so that the weights have one name
        self._dtype = dtype

    def forward(self, inputs: torch.Tensor, mask: torch.Tensor | None = None) -> list[torch.Tensor]:
        (step,) = self._step
        present = None if mask is None else mask != 0
        masking = {} if present is None else {"attention_mask": present}
        encoded = self.model.get_encoder()(inputs, **masking, return_dict=True).last_hidden_state
        step.source_width = encoded.shape[-1]
        # A step fills the cache, and the rest of it is dead code.
        zero, states = torch.zeros((), dtype=torch.long), source_cache([], step.layers)
        step.decode(zero, Slots(zero, zero, zero.repeat(2), []), states, encoded, present)
        filled = [layer for layer in states.layers if layer.keys is not None]
        return [x[0].to(self._dtype) for layer in filled for x in (layer.keys, layer.values)]


class Stepper:
    """Owns a copy of the model in float32, which shares the weights that are so already."""

    def __init__(self, model: Any) -> None:
        """Raises UnsupportedError unless steps give the model's own logits."""
        self.model = _copy_in_float32(model)
        self.context = context_of(self.model.config)
        self.step = Step(self.model)
        self.source = _example_source(self.model)
        #: Examples, as the check has left them.
        self.caches: list[torch.Tensor] = []
        self.source_caches: list[torch.Tensor] = []

        tokens = torch.arange(min(_CHECKED_TOKENS, self.context)) * 3 + 4
        names = ["decoder_input_ids" if self.source else "input_ids"]
        with torch.no_grad():
            expected = self.model(
                *self.source[:1], **dict.fromkeys(names, tokens[None]), return_dict=True
            ).logits[0]
            if expected.isnan().any():
                raise UnsupportedError("its logits are not finite")
            # Only now, since a short call undoes what a long one has left in them.
            self.context = _pin_rotary_frequencies(self.model, self.context)
            self.counts_padding = not self.source and self._counts_padding(tokens, expected)
            reasons = []
            # Some models do not go through the interface.
            for implementation in (attention.NAME, "eager"):
                _set_implementations(self.model, implementation)
                if not (reason := self._reason_against(tokens, expected)):
                    self.context = min([self.context, *_windows_of_the_cache_alone(self.model)])
                    return
                reasons.append(reason)
        raise UnsupportedError(reasons[0])

    def _counts_padding(self, tokens: torch.Tensor, expected: torch.Tensor) -> bool:
        """Whether padding changes what follows it in transformers, as it takes up positions."""
        if "position_ids" in inspect.signature(self.model.forward).parameters:
            return False
        padded = tokens.roll(1)[None]
        mask = torch.arange(len(tokens))[None].clamp(max=1)
        logits = self.model(input_ids=padded, attention_mask=mask, return_dict=True).logits
        return not _are_close(logits[0, 1:], expected[:-1])

    def _reason_against(self, tokens: torch.Tensor, expected: torch.Tensor) -> str:
        try:
            actual = self._step_through(tokens)
        except Error as error:
            return str(error)
        except Exception as error:  # noqa: BLE001 - any model's code may raise anything
            cause = str(error).strip().partition("\n")[0]
            return f"it fails on a cache of keys and values, with {type(error).__name__}: {cause}"
        if not self.caches:
            return "it keeps no keys and values, and other kinds of state are not supported"
        if not _are_close(actual, expected):
            return (
                "its logits token by token are not those for a whole prompt, so it depends on more "
                "than each token's position and the cached keys and values"
            )
        return ""

    def _step_through(self, tokens: torch.Tensor) -> torch.Tensor:
        self.caches, source = [], []
        if self.source:
            self.source_caches = Encode(self.step, torch.float32)(*self.source)
            length = self.source_caches[0].shape[1]
            padding = 0 if self.source[0].is_floating_point() else 2
            source = [torch.arange(length + padding) % length, torch.tensor(length)]
        slots = torch.arange(max(min(_CHECKED_SLOTS, self.context), 2)) % len(tokens)
        # All of them only once, as that takes long.
        tables = [slots[: len(tokens)]] * (len(tokens) - 1) + [slots]
        return torch.stack(
            [
                self.step(token, slots[i], slots[i], table, source, self.caches, self.source_caches)
                for i, (token, table) in enumerate(zip(tokens, tables, strict=True))
            ]
        )


def _are_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    tolerance = 1e-3 * expected[expected.isfinite()].std().item()
    return torch.allclose(actual, expected, rtol=1e-3, atol=tolerance)


def _copy_in_float32(model: Any) -> Any:
    for name, weight in model.named_parameters():
        if not weight.is_cpu or not weight.is_floating_point():
            raise UnsupportedError(
                f"weight '{name}' is {weight.dtype} on {weight.device}, and not floats on the CPU"
            )
    shared = {id(x): torch.nn.Parameter(x.detach().float(), False) for x in model.parameters()}
    return copy.deepcopy(model, shared).float().eval()


def context_of(config: Any) -> int:
    own = config.get_text_config(decoder=True)
    names = ("max_target_positions", "max_position_embeddings", "max_seq_len")
    limits = (getattr(own, name, None) for name in names)
    return min(next((x for x in limits if x and x > 0), _LONGEST_CONTEXT), _LONGEST_CONTEXT)


def _pin_rotary_frequencies(model: Any, context: int) -> int:
    """Some change with the length of the whole sequence. Returns the context up to which they do
    not."""
    for module in model.modules():
        kinds = getattr(module, "rope_type", None)
        for layer, kind in (kinds if isinstance(kinds, dict) else {None: kinds}).items():
            if kind == "longrope":
                parameters = module.config.rope_parameters
                context = min(
                    context, parameters.get(layer, parameters)["original_max_position_embeddings"]
                )
            if kind in ("dynamic", "longrope"):
                module.rope_type = (
                    "default" if layer is None else module.rope_type | {layer: "default"}
                )
    return context


def _windows_of_the_cache_alone(model: Any) -> list[int]:
    """transformers' cache drops the keys beyond a config's window, even if no mask hides them."""
    layers = [] if attention.masks_a_window(model) else DynamicCache(config=model.config).layers
    return [layer.sliding_window for layer in layers if getattr(layer, "is_sliding", False)]


def _set_implementations(model: Any, implementation: str) -> None:
    for module in model.modules():
        if hasattr(config := getattr(module, "config", None), "_attn_implementation"):
            config._attn_implementation = implementation  # type: ignore[union-attr]
            config._experts_implementation = "batched_mm"  # type: ignore[union-attr]


def _example_source(model: Any) -> list[torch.Tensor]:
    """The arguments of `Encode`, or none without an encoder."""
    config, name = model.config, model.main_input_name
    if not config.is_encoder_decoder:
        return []
    if name == "input_ids":
        return [torch.arange(5, 10)[None], torch.ones(1, 5, dtype=torch.long)]
    if name == "input_features" and hasattr(config, "num_mel_bins"):
        shape = [config.num_mel_bins, 2 * config.max_source_positions]
    elif name == "pixel_values" and isinstance(
        size := getattr(config.encoder, "image_size", None), int
    ):
        shape = [config.encoder.num_channels, size, size]
    else:
        raise UnsupportedError(f"the shape of its encoder's '{name}' is not known")
    return [torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))]
