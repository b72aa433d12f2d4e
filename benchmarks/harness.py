"""Timing and reporting for the benchmarks."""

import os
import subprocess
import time

import jax


def seconds(function):
    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def race(*functions, rounds=5, at_least=0.05):
    """Each function's best warm time. They take turns, so that all meet the same conditions."""
    for function in functions:
        seconds(function)
    repeats = [max(1, int(at_least / seconds(function))) for function in functions]

    def repeated(function, count):
        time.sleep(0.15)  # let the other library's spinning threads go to sleep
        return sum(seconds(function) for _ in range(count)) / count

    times = [list(map(repeated, functions, repeats)) for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def process(*command, env=None):
    """Run a command; return its wall time in seconds and its peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | (env or {})
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def duration(value):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if value >= size:
            return f"{value / size:.3g} {unit}"
    return f"{value * 1e6:.3g} µs"


def header(*names):
    print("\n| " + " | ".join(names) + " |\n|" + "---|" * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def speed_header():
    header("Job", "Ours", "Baseline", "Speed-up", "Target")


def speed_row(job, ours, baseline, target=None):
    ratio = baseline / ours
    verdict = "" if target is None else f"{target:.3g}x" + ("" if ratio >= target else " (missed)")
    row(job, duration(ours), duration(baseline), f"{ratio:.2f}x", verdict)
