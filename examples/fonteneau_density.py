"""The bound of Fonteneau et al. (2009) against the density of the sample, beside their Theorem 6.1.

Needs the `plot` extra. Each log is a grid over states and actions in [−1, 1], so its covering radius is exact.
"""

import matplotlib.pyplot as plt
import numpy as np
from _command import parser, save

import lipopt
from lipopt.testing.systems import Regulator

SYSTEM = Regulator()
HORIZON = 10
POLICY = lipopt.Deterministic(SYSTEM.policy, lipschitz=0.5)
STARTS = np.linspace(-1, 1, 41)[:, None]
CLASSES = {
    "the paper's constants": lipopt.LipschitzSystem(dynamics=0.8, reward=1.0),
    "separate constants": lipopt.LipschitzSystem(dynamics=(0.8, 0.3), reward=(1.0, 0.25)),
}


def grid_log(side: int):
    """One row at the centre of each of side × side cells. No point is farther than 2 / side from a row."""
    centres = (2 * np.arange(side) + 1) / side - 1
    return SYSTEM.transitions(*(axis.reshape(-1, 1) for axis in np.meshgrid(centres, centres)))


def gaps(side: int) -> dict[str, float]:
    """The most by which each lower bound falls short of the true return from a start, and the theorem's limit."""
    data = grid_log(side)
    truth = SYSTEM.simulate(STARTS, 1.0, HORIZON)
    found = {}
    for name, constants in CLASSES.items():
        problem = lipopt.FiniteHorizon(data, POLICY, STARTS, horizon=HORIZON, function_class=constants)
        lower, upper = lipopt.solve(problem).value_bounds(STARTS)
        assert np.all((lower <= truth) & (truth <= upper))
        found[name] = np.max(truth - lower)
    # The theorem takes the larger constant of a pair, so both classes have the same limit.
    return {"Theorem 6.1": lipopt.fonteneau_limit(problem, radius=2 / side), **found}


def main():
    options = parser(__doc__).parse_args()
    sides = np.array([4, 8, 16] if options.quick else [4, 8, 16, 32, 64, 128, 256])
    table = [gaps(side) for side in sides]
    print(f"The true returns are at most {SYSTEM.simulate(STARTS, 1.0, HORIZON).max():.1f}. Largest shortfalls:")
    print("   rows  radius" + "".join(f"{name:>23}" for name in table[0]))
    for side, row in zip(sides, table, strict=True):
        print(f"{side**2:7,} {2 / side:7.4f}" + "".join(f"{gap:23.3g}" for gap in row.values()))

    figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for name, style in zip(table[0], ("k--", "o-", "s-"), strict=True):
        ax.loglog(2 / sides, [row[name] for row in table], style, markersize=4, label=name)
    ax.set(xlabel="covering radius α", ylabel="true return − lower bound")
    ax.legend(fontsize="small")
    save(figure, options.figures, "fonteneau.png")


if __name__ == "__main__":
    main()
