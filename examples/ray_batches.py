"""Batch inference with Ray Data: python ray_batches.py model.afterglow --width 64

The model takes one float32 tensor [batch, width] with a dynamic batch, and returns one tensor. This
starts a cluster on the loopback interface. For a real one, give `ray.init` its address instead.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

import numpy

import afterglow

CORES_PER_ACTOR = 1


class Predictor:
    def __init__(self, model: bytes) -> None:
        # Each actor compiles for its own CPU, and keeps to the cores that Ray has set aside for it.
        self.model = afterglow.load(model, threads=CORES_PER_ACTOR)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = batch["data"]
        return {"data": inputs, "result": self.model(inputs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--width", type=int, required=True)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--actors", type=int, default=2)
    options = parser.parse_args()

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # which means: listen on loopback only
    import ray

    ray.init(
        address="local",
        _node_ip_address="127.0.0.1",
        num_cpus=options.actors * CORES_PER_ACTOR,
        include_dashboard=False,
        object_store_memory=200 << 20,
    )
    try:
        inputs = numpy.random.default_rng(0).standard_normal(
            (options.rows, options.width), "float32"
        )
        rows = (
            ray.data.from_numpy(numpy.array_split(inputs, 2 * options.actors))
            .map_batches(
                Predictor,
                fn_constructor_args=(options.model.read_bytes(),),
                compute=ray.data.ActorPoolStrategy(size=options.actors),
                num_cpus=CORES_PER_ACTOR,
                batch_size=128,
            )
            .take_batch(options.rows)
        )
    finally:
        ray.shutdown()

    expected = afterglow.load(options.model)(rows["data"])
    numpy.testing.assert_allclose(rows["result"], expected, rtol=1e-4, atol=1e-5)
    print(f"{len(expected)} rows match a local call")


if __name__ == "__main__":
    main()
