"""Write a function class of your own, and cross-validate its bounds on three solvers.

The class says that Q changes by at most a known slope along each coordinate, and that returns are not negative.
HiGHS and Clarabel come with lipopt, and SCS with cvxpy. `pip install ".[solvers]"` adds SCIP, GLPK and CBC.
"""

import numpy as np
from _command import parser
from scipy.spatial.distance import cdist

import lipopt
from lipopt.testing import Synthetic

# The synthetic system's Q has a slope of at most 1.5 along the state, and as much along the action.
SLOPE = 1.5
STARTS = np.array([[-0.5], [0.8]])


def taxicab_and_positive(points, values):
    first, second = np.nonzero(~np.eye(len(points), dtype=bool))
    distances = cdist(points, points, "cityblock")[first, second]
    return [values[first] - values[second] <= SLOPE * distances, values >= 0]


def main():
    arguments = parser(__doc__, figures=False)
    arguments.add_argument("--backends", nargs="+", default=["HIGHS", "CLARABEL", "SCS"], help="cvxpy's names")
    options = arguments.parse_args()
    system = Synthetic()
    data = system.log(15 if options.quick else 60)
    function_class = lipopt.CustomClass(taxicab_and_positive)
    problem = lipopt.Discounted(data, system.policy, STARTS, gamma=system.gamma, function_class=function_class)

    report = lipopt.cross_validate(problem, options.backends)
    print(report)
    bounds = report.runs[0].bounds
    truth = system.q(STARTS, system.policy(STARTS)).mean()
    print(f"\nThe true return is {truth:.4f}.\n\n{bounds.dual_table('upper')}")
    assert report.agree
    assert bounds.lower <= truth <= bounds.upper


if __name__ == "__main__":
    main()
