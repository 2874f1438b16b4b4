"""Bound a new thermostat's return from a heater's noisy CSV log.

Each minute the temperature T becomes 0.7·T + 0.3·(20 + 40·u), where u is the heater's power from 0 to 1.
The reward is −|T − 40|. The log has no reward column, and is saved as a European spreadsheet would save it.
Needs the `data` extra.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import lipopt

GAMMA = 0.9
SENSOR_ERROR = 0.02  # °C, from the sensor's data sheet
PRINTING_ERROR = 0.005  # temperatures are printed to two decimals
# The thermostat's power for each °C below the target, and so its Lipschitz constant.
GAIN = 0.01


def step(temperature, power):
    return 0.7 * temperature + 0.3 * (20 + 40 * power)


def reward(temperature, power):
    return -np.abs(temperature - 40)


def thermostat(temperature):
    return np.clip(0.45 + GAIN * (40 - temperature), 0, 1)


def write_log(path, runs, rng):
    """Record an operator who varies the power around the thermostat's setting."""
    lines = ["Heater trials", "Run;Temperature;Power"]
    for run in range(runs):
        temperature = rng.uniform(20, 30)
        for _ in range(20):
            power = np.clip(thermostat(temperature) + rng.normal(0, 0.05), 0, 1).round(3)
            reading = temperature + rng.uniform(-SENSOR_ERROR, SENSOR_ERROR)
            lines.append(f"{run};{reading:.2f};{power:.3f}".replace(".", ","))
            temperature = step(temperature, power)
    path.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")


def true_return(temperature):
    total = 0.0
    for time in range(300):
        power = thermostat(temperature)
        total += GAMMA**time * reward(temperature, power)
        temperature = step(temperature, power)
    return total.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="use a small log")
    runs = 30 if parser.parse_args().quick else 500

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "heater.csv"
        write_log(path, runs, np.random.default_rng(0))
        data = lipopt.load(
            path, states=["temperature"], actions=["power"], rewards=reward, episode="run", endings="truncated"
        )
    print(data, end="\n\n")

    # Rewards are computed from the readings, at a slope of 1, so they carry the same error.
    error = SENSOR_ERROR + PRINTING_ERROR
    starts = np.linspace(22, 28, 7)
    problem = lipopt.Discounted(
        data,
        lipopt.Deterministic(thermostat, lipschitz=GAIN),
        starts,
        gamma=GAMMA,
        function_class=lipopt.LipschitzSystem(dynamics=(0.7, 12.0), reward=(1.0, 0.0)),
        noise=lipopt.Noise(reward=error, state=error, next_state=error),
    )
    bounds = lipopt.solve(problem)
    truth = true_return(starts)
    print(bounds)
    print(f"\nInterval [{bounds.lower:.2f}, {bounds.upper:.2f}]; simulated truth {truth:.2f}.")
    print("The constants are the slopes of the heater's equation (0.7 and 12), the reward (1) and the thermostat.")
    print(f"The noise, {error:g} °C, is the sensor's stated error plus the rounding in the file.")
    assert bounds.lower <= truth <= bounds.upper

    try:
        lipopt.solve(problem.replace(noise=None))
    except lipopt.AssumptionError as refutation:
        print(f"\nWith no noise declared, the log refutes the constants:\n{refutation}")


if __name__ == "__main__":
    main()
