"""Times whole training steps on the CPU, update included, in turns with PyTorch eager.

python bench/train_vs_pytorch.py stories110m --threads 2
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from workloads import WORKLOADS, anneal_steps, pytorch_model, write_job

# The allocator settings under which PyTorch is fastest on Linux.
TUNED = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "17179869184",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
WARM_UP = 2


def pytorch_steps(name: str, threads: int, seq: int, steps: int) -> tuple[list[float], float]:
    import torch

    torch.set_num_threads(threads)
    model = pytorch_model(WORKLOADS[name])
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
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return times, peak * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seq", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8, help="in each round")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    steps = WARM_UP + options.steps
    if options.as_peer:
        print(json.dumps(pytorch_steps(options.workload, options.threads, options.seq, steps)))
        return
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(WORKLOADS[options.workload], Path(folder))
        job += ["--device", "cpu", "--threads", str(options.threads), "--seq", str(options.seq)]
        for _ in range(options.rounds):
            ours, our_memory = anneal_steps(job, steps)
            peer = [sys.executable, *sys.argv, "--as-peer"]
            theirs, their_memory = json.loads(subprocess.check_output(peer, env=os.environ | TUNED))
            our_ms, their_ms = (statistics.median(ms[WARM_UP:]) for ms in (ours, theirs))
            ratios.append(their_ms / our_ms)
            print(
                f"anneal {our_ms:.0f} ms, {our_memory / 1e9:.2f} GB; "
                f"PyTorch {their_ms:.0f} ms, {their_memory / 1e9:.2f} GB; ratio {ratios[-1]:.2f}"
            )
    print(f"{options.workload}: {statistics.median(ratios):.2f} times PyTorch's speed")


if __name__ == "__main__":
    main()
