"""Guaranteed bounds on a policy's return from logged transitions."""

from lipopt import plot, testing
from lipopt._utils.arrays import Floats
from lipopt.analysis.comparison import Comparison, compare
from lipopt.analysis.coverage import covering_radius, fonteneau_limit, width_limit
from lipopt.analysis.cross_validation import CrossValidation, cross_validate
from lipopt.analysis.difference import Difference
from lipopt.analysis.heuristic_constant import RaisedBounds, raise_until_uncrossed
from lipopt.analysis.influence import Influence, influence
from lipopt.analysis.optimal import OptimalValue, Regret, optimal_value_bounds
from lipopt.analysis.planning import Plan, cautious_plan
from lipopt.analysis.sensitivity import Sensitivity, sensitivity
from lipopt.analysis.smallest_constant import Floor, smallest_consistent_constant
from lipopt.analysis.suggestions import Suggestions
from lipopt.api import formulate, solve, verify
from lipopt.classes import (
    Concave,
    Convex,
    CustomClass,
    FunctionClass,
    Holder,
    KernelBall,
    Known,
    LinearInFeatures,
    Lipschitz,
    LipschitzSystem,
    LocalLipschitz,
    Modulus,
    Monotone,
    PerStep,
    Residual,
    Rows,
    Smooth,
    SystemSlopes,
    Tabular,
)
from lipopt.data import Transitions, collect, load
from lipopt.data.noise import Noise
from lipopt.data.random_noise import RandomNoise
from lipopt.errors import AssumptionError, InputError, LipoptError, SolverError, TooLargeError, VerificationError
from lipopt.geometry.metrics import Chebyshev, Euclidean, FeatureMetric, Manhattan, Pairwise, PerAction, SumOfNorms
from lipopt.methods.bellman.sequences import score_sequence
from lipopt.methods.weighting.bounds import RandomBounds
from lipopt.policies import (
    Categorical,
    Deterministic,
    Gaussian,
    Greedy,
    Policy,
    PossibleActions,
    Sampled,
    TimeVarying,
    from_d3rlpy,
    from_stable_baselines3,
    from_torch,
)
from lipopt.problems import Discounted, FiniteHorizon, Problem
from lipopt.results.bounds import Bounds, Interval
from lipopt.results.dual_table import DualTable
from lipopt.results.extremal import Extremal
from lipopt.results.saved import SavedBounds, load_bounds
from lipopt.results.verification import Verification
from lipopt.solvers import LP, MinPlus, SideResult, Solver, ValueIteration
from lipopt.solvers.reach.solver import Reach
from lipopt.system.bellman import BellmanSystem

__version__ = "0.1.0"

__all__ = [
    "LP",
    "AssumptionError",
    "BellmanSystem",
    "Bounds",
    "Categorical",
    "Chebyshev",
    "Comparison",
    "Concave",
    "Convex",
    "CrossValidation",
    "CustomClass",
    "Deterministic",
    "Difference",
    "Discounted",
    "DualTable",
    "Euclidean",
    "Extremal",
    "FeatureMetric",
    "FiniteHorizon",
    "Floats",
    "Floor",
    "FunctionClass",
    "Gaussian",
    "Greedy",
    "Holder",
    "Influence",
    "InputError",
    "Interval",
    "KernelBall",
    "Known",
    "LinearInFeatures",
    "LipoptError",
    "Lipschitz",
    "LipschitzSystem",
    "LocalLipschitz",
    "Manhattan",
    "MinPlus",
    "Modulus",
    "Monotone",
    "Noise",
    "OptimalValue",
    "Pairwise",
    "PerAction",
    "PerStep",
    "Plan",
    "Policy",
    "PossibleActions",
    "Problem",
    "RaisedBounds",
    "RandomBounds",
    "RandomNoise",
    "Reach",
    "Regret",
    "Residual",
    "Rows",
    "Sampled",
    "SavedBounds",
    "Sensitivity",
    "SideResult",
    "Smooth",
    "Solver",
    "SolverError",
    "Suggestions",
    "SumOfNorms",
    "SystemSlopes",
    "Tabular",
    "TimeVarying",
    "TooLargeError",
    "Transitions",
    "ValueIteration",
    "Verification",
    "VerificationError",
    "__version__",
    "cautious_plan",
    "collect",
    "compare",
    "covering_radius",
    "cross_validate",
    "fonteneau_limit",
    "formulate",
    "from_d3rlpy",
    "from_stable_baselines3",
    "from_torch",
    "influence",
    "load",
    "load_bounds",
    "optimal_value_bounds",
    "plot",
    "raise_until_uncrossed",
    "score_sequence",
    "sensitivity",
    "smallest_consistent_constant",
    "solve",
    "testing",
    "verify",
    "width_limit",
]
