"""Times whole training steps on the CPU, update included, in turns with PyTorch eager.

python bench/train_vs_pytorch.py stories110m --threads 2
"""

import time
from typing import Any

import peft
import torch
import transformers
from side_by_side import compare
from workloads import Workload

# The allocator settings under which PyTorch is fastest on Linux.
TUNED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def pytorch_model(workload: Workload) -> Any:
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**workload.config()))
    if not workload.lora_rank:
        return model
    return peft.get_peft_model(
        model, peft.LoraConfig(r=workload.lora_rank, target_modules="all-linear")
    )


def pytorch_steps(workload: Workload, threads: int, seq: int, steps: int) -> list[float]:
    torch.set_num_threads(threads)
    model = pytorch_model(workload)
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, betas=(0.9, 0.95), fused=True)
    times = []
    for _ in range(steps):
        ids = torch.randint(model.config.vocab_size, (1, seq + 1))
        start = time.perf_counter()
        logits = model(ids[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits[0], ids[0, 1:]).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1)
        optimizer.step()
        optimizer.zero_grad()
        times.append(1e3 * (time.perf_counter() - start))
    return times


if __name__ == "__main__":
    compare("PyTorch", pytorch_steps, TUNED)
