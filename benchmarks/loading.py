"""Time `lipopt.load` against the bare read of the same file by the library underneath.

Run: python benchmarks/loading.py [--rows N] [--states D] [--actions D] [FORMAT ...]

Files are written to a temporary folder and read warm. Each figure is the least CPU time of several
alternating runs.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from lipopt.data import load

EPISODE = 1000


def random_log(rows, states, actions, dtype):
    """Steps in episodes that terminate or are truncated by turns."""
    normal = partial(np.random.default_rng(0).standard_normal, dtype=dtype)
    episode, step = np.divmod(np.arange(rows), EPISODE)
    last = step == EPISODE - 1
    return {
        "observations": normal((rows, states)),
        "actions": normal((rows, actions)),
        "rewards": normal(rows),
        "terminals": last & (episode % 2 == 0),
        "timeouts": last & (episode % 2 == 1),
    }


def episodes(log):
    for start in range(0, len(log["rewards"]), EPISODE):
        yield {key: array[start : start + EPISODE] for key, array in log.items()}


def closed(observations):
    return np.concatenate([observations, observations[:1]])


def hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **options)

    def bare():
        with h5py.File(path) as file:
            return [file[key][()] for key in arrays]

    return bare, partial(load, path)


def npz(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)

    def bare():
        with np.load(path) as file:
            return dict(file)

    return bare, partial(load, path)


def table(path, log, write, read):
    states = {f"s{index}": column for index, column in enumerate(log["observations"].T)}
    actions = {f"a{index}": column for index, column in enumerate(log["actions"].T)}
    rest = {"rewards": log["rewards"], "terminated": log["terminals"]}
    rest["episode"] = np.arange(len(log["rewards"])) // EPISODE
    write(pa.table(states | actions | rest), path)
    names = {"states": list(states), "actions": list(actions)} | {name: name for name in rest}
    return partial(read, path), partial(load, path, **names)


def minari(path, log):
    arrays = {}
    for number, episode in enumerate(episodes(log)):
        episode["observations"] = closed(episode["observations"])
        episode["terminations"], episode["truncations"] = episode.pop("terminals"), episode.pop("timeouts")
        arrays |= {f"episode_{number}/{key}": array for key, array in episode.items()}
    return hdf5(path, arrays, chunks=True)


def d4rl(path, log, **options):
    return hdf5(path, log | {"next_observations": np.roll(log["observations"], -1, axis=0)}, **options)


def d3rlpy_v1(path, log):
    arrays = {key: log[key] for key in ("observations", "actions", "rewards")}
    arrays["terminals"] = log["terminals"].astype(np.float32)
    return hdf5(path, arrays | {"episode_terminals": (log["terminals"] | log["timeouts"]).astype(np.float32)})


def d3rlpy_v2(path, log):
    arrays = {"num_episodes": len(log["rewards"]) // EPISODE}
    for number, episode in enumerate(episodes(log)):
        arrays |= {f"{key}_{number}": episode[key] for key in ("observations", "actions", "rewards")}
        arrays[f"terminated_{number}"] = episode["terminals"][-1]
    return hdf5(path, arrays)


def stable_baselines2(path, log):
    arrays = {"obs": log["observations"], "actions": log["actions"], "rewards": log["rewards"]}
    return npz(path, arrays | {"episode_starts": np.roll(log["terminals"] | log["timeouts"], 1)})


def imitation(path, log):
    observations = [closed(episode["observations"]) for episode in episodes(log)]
    arrays = {"obs": np.concatenate(observations), "acts": log["actions"], "rews": log["rewards"]}
    arrays["indices"] = EPISODE * np.arange(1, len(observations))
    return npz(path, arrays | {"terminal": np.ones(len(observations), bool)})


FORMATS = {
    "minari": minari,
    "d4rl": d4rl,
    "d4rl-gzip": partial(d4rl, compression="gzip"),
    "d4rl-no-next": hdf5,
    "d3rlpy-v1": d3rlpy_v1,
    "d3rlpy-v2": d3rlpy_v2,
    "stable-baselines2": stable_baselines2,
    "imitation": imitation,
    "csv": partial(table, write=pyarrow.csv.write_csv, read=pd.read_csv),
    "parquet": partial(table, write=pyarrow.parquet.write_table, read=pyarrow.parquet.read_table),
}


def seconds(function):
    start = time.process_time()
    result = function()
    elapsed = time.process_time() - start
    del result
    return elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--rows", type=int, default=1_000_000, help=f"a multiple of {EPISODE}")
    parser.add_argument("--states", type=int, default=11, help="state dimensions (default: Hopper's)")
    parser.add_argument("--actions", type=int, default=3, help="action dimensions (default: Hopper's)")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.formats) - set(FORMATS):
        parser.error(f"unknown formats: {', '.join(unknown)}")
    log = random_log(arguments.rows, arguments.states, arguments.actions, arguments.dtype)
    print(f"{'format':<18}{'bare read':>11}{'load':>11}{'ratio':>7}")
    for name in arguments.formats or FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            readers = FORMATS[name](Path(folder) / name, log)
            bare, ours = np.min([list(map(seconds, readers)) for _ in range(arguments.repeats)], axis=0)
        print(f"{name:<18}{bare * 1e3:>8.0f} ms{ours * 1e3:>8.0f} ms{ours / bare:>7.2f}", flush=True)


if __name__ == "__main__":
    main()
