"""GPT-2's `generate` through torch.compile. These are parts of benchmarks.limits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks import models, samples
from benchmarks.remote import median_ratio
from benchmarks.worker import seconds_of

_NAME = "openai-community/gpt2"
Forward = Callable[..., Any]


class _Gpt2:
    def __init__(self) -> None:
        import transformers

        torch._dynamo.reset()
        found = models.download(_NAME, lambda: transformers.GPT2LMHeadModel.from_pretrained(_NAME))
        self.kind = "pretrained" if found else "seeded"
        self._model: Any = (found or transformers.GPT2LMHeadModel(transformers.GPT2Config())).eval()
        self.eager: Forward = self._model.forward

    def compile(self, precision: str = "float32") -> Forward:
        options: dict[str, Any] = {"fallback": False, "precision": precision}
        return torch.compile(self.eager, backend="afterglow", options=options)

    def generate(self, forward: Forward, count: int) -> torch.Tensor:
        self._model.forward = forward
        prompt = torch.tensor([[464, 3139, 286, 4881, 318, 257, 1748]])
        options = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
        tokens: torch.Tensor = self._model.generate(prompt, do_sample=False, **options)
        return tokens

    def speed_up(self, forward: Forward, other: Forward) -> float:
        rounds = [
            [seconds_of(partial(self.generate, f, 32)) for f in (other, forward)] for _ in range(7)
        ]
        return median_ratio(*zip(*rounds, strict=True))


def generating() -> Iterator[str]:
    gpt2 = _Gpt2()
    compiled, graphs = gpt2.compile(), []
    for count in (8, 64):
        same = torch.equal(gpt2.generate(compiled, count), gpt2.generate(gpt2.eager, count))
        graphs.append(torch._dynamo.utils.counters["aot_autograd"]["ok"])
    yield f"GPT-2, {gpt2.kind}: {'the same' if same else 'OTHER'} tokens as eager"
    yield f"GPT-2: {graphs[0]} graphs after 8 tokens, and {graphs[1]} after 64"
    yield f"GPT-2: {gpt2.speed_up(compiled, gpt2.eager):.2f} times eager's tokens a second"


def small_weights() -> Iterator[str]:
    import transformers

    gpt2 = _Gpt2()
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(_NAME)
    text = torch.tensor(tokenizer(" ".join(samples.paragraphs(1))).input_ids[:2048]).view(
        -1, 1, 256
    )

    def perplexity(forward: Forward) -> float:
        losses = [
            torch.nn.functional.cross_entropy(
                forward(ids, use_cache=False).logits[0, :-1], ids[0, 1:]
            )
            for ids in text
        ]
        return float(torch.stack(losses).mean().exp())

    with torch._dynamo.config.patch(recompile_limit=64):
        plain = gpt2.compile()
        gpt2.generate(plain, 4)
        exact = perplexity(gpt2.eager)
        for precision in ("int8_weights", "int4_weights"):
            small = gpt2.compile(precision)
            gpt2.generate(small, 4)
            yield (
                f"GPT-2, {gpt2.kind}, {precision}: {gpt2.speed_up(small, plain):.2f} times "
                f"float32's tokens a second; "
                f"perplexity {perplexity(small):.2f} against {exact:.2f}"
            )
