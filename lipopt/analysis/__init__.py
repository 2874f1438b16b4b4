"""What to do with bounds: verify them, question them, and decide by them."""

from lipopt.analysis.attribution import Influence, influence
from lipopt.analysis.comparison import Comparison, compare
from lipopt.analysis.coverage import covering_radius, fonteneau_limit, width_limit
from lipopt.analysis.curves import Sensitivity, sensitivity
from lipopt.analysis.floor import Floor, smallest_consistent_constant
from lipopt.analysis.optimal import OptimalValue, Regret, optimal_value_bounds
from lipopt.analysis.planning import Plan, cautious_plan
from lipopt.analysis.raising import RaisedBounds, raise_until_uncrossed
from lipopt.analysis.suggestions import Suggestions

__all__ = [
    "Comparison",
    "Floor",
    "Influence",
    "OptimalValue",
    "Plan",
    "RaisedBounds",
    "Regret",
    "Sensitivity",
    "Suggestions",
    "cautious_plan",
    "compare",
    "covering_radius",
    "fonteneau_limit",
    "influence",
    "optimal_value_bounds",
    "raise_until_uncrossed",
    "sensitivity",
    "smallest_consistent_constant",
    "width_limit",
]
