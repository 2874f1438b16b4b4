"""Draw the picture that explains the method. Needs the `plot` extra. Every curve comes from a real solve."""

import matplotlib.pyplot as plt
import numpy as np
from _command import parser, save

import lipopt
from lipopt.plot.style import BLUE, GREY, RED, TRUTH

GAMMA = 0.5
# Above the steepest slope of `true_q`, 1.3 + 0.15.
CONSTANT = 1.6
START = 2.75
LINE = np.linspace(0, 6, 601)[:, None]


def true_q(states):
    return 2 + np.sin(1.3 * states[:, 0]) + 0.15 * states[:, 0]


def bounds_from(states):
    """Bounds for a system with one action, whose rewards are made to fit `true_q`."""
    next_states = 0.85 * states + 0.2
    rewards = true_q(states) - GAMMA * true_q(next_states)
    data = lipopt.Transitions(states, np.zeros(len(states)), rewards, next_states)
    problem = lipopt.Discounted(
        data, lambda at: np.zeros(len(at)), [[START]], gamma=GAMMA, function_class=lipopt.Lipschitz(CONSTANT)
    )
    return lipopt.solve(problem)


def draw(ax, bounds):
    states = bounds.problem.data.states
    lower, upper = bounds.value_bounds(LINE)
    ax.fill_between(LINE[:, 0], lower, upper, color=BLUE, alpha=0.18, linewidth=0, label="still possible")
    ax.plot(LINE, np.transpose([lower, upper]), color=BLUE, linewidth=1)
    ax.plot(LINE, true_q(LINE), label="true value (unknown)", **TRUTH)
    ax.vlines(states, *bounds.value_bounds(states), color=GREY, linewidth=1.5)
    ax.plot(
        states, np.full(len(states), 0.04), "^", color="0.35", transform=ax.get_xaxis_transform(), label="logged steps"
    )
    ax.vlines(START, bounds.lower, bounds.upper, color=RED, linewidth=4, zorder=3, label="interval for the return")
    ax.set(xticks=[START], xticklabels=["start"], yticks=[], xlabel="state", xlim=(0, 6), ylim=(-0.4, 5.6))
    ax.spines[["top", "right"]].set_visible(False)


def main():
    options = parser(__doc__).parse_args()
    few = np.array([0.5, 1.3, 2.0, 3.5, 4.4, 5.4])
    more = np.append(few, np.linspace(0.1, 5.9, 24))
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.7), sharey=True, layout="constrained")
    sparse = bounds_from(few[:, None])
    draw(left, sparse)
    draw(right, bounds_from(more[:, None]))
    left.set(title=f"{len(few)} logged steps and a limit on the slope", ylabel="the policy's value")
    right.set(title=f"{len(more)} logged steps: the interval can only shrink")

    arrow = {"arrowstyle": "->", "color": "0.25"}
    for text, state, place in (
        ("each logged step limits\nthe value where it began", few[1], (0.15, 4.8)),
        ("between them, the value\ncan only change so fast", 4.0, (2.9, 4.8)),
    ):
        left.annotate(text, (state, sparse.value_bounds([[state]]).upper[0]), place, arrowprops=arrow)
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    save(figure, options.figures, "idea.png")


if __name__ == "__main__":
    main()
