"""The time to check a saved proof against the time to solve: python benchmarks/proofs.py [ROWS]."""

import argparse
import tempfile
import time
from pathlib import Path

import workloads

import lipopt
from lipopt import check


def timed(call, *arguments):
    """The result, the time on the clock, and the processor's time over all threads."""
    clock, processor = time.perf_counter(), time.process_time()
    result = call(*arguments)
    return result, time.perf_counter() - clock, time.process_time() - processor


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="?", default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "bounds.proof"
        for dims in (2, 4):
            lipopt.solve(workloads.discounted(20_000, dims))
            bounds, solve_clock, solve_processor = timed(lipopt.solve, workloads.discounted(rows, dims))
            _, save_clock, _ = timed(bounds.save, path)
            _, check_clock, check_processor = timed(check.check, path)
            print(
                f"{rows:,} rows, {dims} dimensions, {path.stat().st_size / 1e6:.0f} MB: solve {solve_clock:.2f} s, "
                f"save {save_clock:.2f} s, check {check_clock:.2f} s; check / solve = {check_clock / solve_clock:.2f} "
                f"on the clock, {check_processor / solve_processor:.2f} in processor time"
            )
