"""Runs anneal and a peer in turns, each in a process of its own."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from workloads import WORKLOADS, Workload, anneal_steps, write_job

WARM_UP = 2

# From a workload, threads, the sequence length and a number of steps, to each one's milliseconds.
PeerSteps = Callable[[Workload, int, int, int], list[float]]


def compare(peer_name: str, peer_steps: PeerSteps, environment: dict[str, str]) -> None:
    parser = argparse.ArgumentParser(description=f"Times training steps beside {peer_name}.")
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--device", default="cpu", choices=["cpu", "ane"], help="anneal's")
    parser.add_argument("--seq", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8, help="in each round")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    steps = WARM_UP + options.steps
    if options.as_peer:
        times = peer_steps(WORKLOADS[options.workload], options.threads, options.seq, steps)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps([times, peak * (1 if sys.platform == "darwin" else 1024)]))
        return
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        job = write_job(WORKLOADS[options.workload], Path(folder))
        job += [
            "--device",
            options.device,
            "--threads",
            str(options.threads),
            "--seq",
            str(options.seq),
        ]
        for _ in range(options.rounds):
            ours, our_memory = anneal_steps(job, steps)
            peer = [sys.executable, *sys.argv, "--as-peer"]
            theirs, their_memory = json.loads(
                subprocess.check_output(peer, env=os.environ | environment)
            )
            our_ms, their_ms = (statistics.median(ms[WARM_UP:]) for ms in (ours, theirs))
            ratios.append(their_ms / our_ms)
            print(
                f"anneal {our_ms:.0f} ms, {our_memory / 1e9:.2f} GB; "
                f"{peer_name} {their_ms:.0f} ms, {their_memory / 1e9:.2f} GB; "
                f"ratio {ratios[-1]:.2f}"
            )
    print(f"{options.workload}: {statistics.median(ratios):.2f} times {peer_name}'s speed")
