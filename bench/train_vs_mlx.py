"""Times whole training steps, update included, in turns with mlx-lm. On a Mac that uses the GPU.

python bench/train_vs_mlx.py smollm2-lora --device ane
"""

import time
from typing import Any

import mlx.core as mx
from mlx import nn, optimizers
from mlx_lm.models import llama
from mlx_lm.tuner.utils import linear_to_lora_layers
from side_by_side import compare
from workloads import Workload


def mlx_steps(workload: Workload, _threads: int, seq: int, steps: int) -> list[float]:
    model = llama.Model(llama.ModelArgs.from_dict(workload.config()))
    if workload.lora_rank:
        model.freeze()
        settings = {"rank": workload.lora_rank, "scale": 2.0, "dropout": 0.0}
        linear_to_lora_layers(model, workload.layers, settings)
    optimizer = optimizers.AdamW(1e-4, betas=[0.9, 0.95])

    def loss(ids: Any) -> Any:
        return nn.losses.cross_entropy(model(ids[:, :-1]), ids[:, 1:], reduction="mean")

    times = []
    for _ in range(steps):
        ids = mx.random.randint(0, workload.vocabulary, (1, seq + 1))
        start = time.perf_counter()
        _, gradients = nn.value_and_grad(model, loss)(ids)
        optimizer.update(model, optimizers.clip_grad_norm(gradients, 1)[0])
        mx.eval(model.parameters(), optimizer.state)
        times.append(1e3 * (time.perf_counter() - start))
    return times


if __name__ == "__main__":
    compare("mlx-lm", mlx_steps, {})
