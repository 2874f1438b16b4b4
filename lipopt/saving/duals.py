"""A program's multipliers, restated on a table's points so that the checker can write their rows from the log."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.certificates.duality.certificate import DualCertificate, Multipliers
from lipopt.check import Record
from lipopt.formulations.building.formulation import Formulation
from lipopt.formulations.point_value import point_values
from lipopt.formulations.separation.families import CostRows, TangentRows
from lipopt.geometry.points import Points
from lipopt.saving.conditions import is_recorded
from lipopt.saving.layers import Table
from lipopt.saving.problem import refuse
from lipopt.system.bellman import BellmanSystem

_NONE = np.zeros(0, np.intp)


def begin_side(table: Table, sign: int, size: float) -> Record:
    """An empty proof about the imbalance of one layer. `size` stands for |Q| where Q has no limit."""
    table.extra["same"] = table.same
    arcs = {"heads": _NONE, "tails": _NONE, "multipliers": np.zeros(0)}
    table.sides[sign > 0] = {"size": size, "arcs": arcs, "tangents": [], "stated_rows": []}
    return table.sides[sign > 0]


def add_arcs(table: Table, sign: int, heads: Indices, tails: Indices, flows: Floats) -> None:
    used = flows > 0
    more = {"heads": heads[used], "tails": tails[used], "multipliers": flows[used]}
    arcs = table.sides[sign > 0]["arcs"]
    arcs |= {name: np.append(arcs[name], each) for name, each in more.items()}
    # The variance of a random system needs each cost in both directions.
    table.pairs += [(heads[used], tails[used], sign), (tails[used], heads[used], sign)]
    table.pairs.append((tails[used], heads[used], -sign))


def add_duals(tables: list[Table], sign: int, system: BellmanSystem, certificate: DualCertificate) -> list[Floats]:
    """Put in `tables` the `certificate` of one side's `system`. Returns each layer's multipliers of the log's rows."""
    if certificate.cones.size:
        refuse("the duals of a cone program, as of KernelBall or a nonlinear CustomClass")
    if certificate.form != "points":
        refuse(f"the duals of the {certificate.form} form", 'Solve with LP(form="points").')
    weights = [np.zeros(len(system.anchors)) for _ in tables]
    if not certificate.rows:
        for table in tables:
            begin_side(table, sign, 0.0)
        return weights
    formulation = point_values(system)
    size = float((certificate.sizes / formulation.columns.units).max())
    for time, table in enumerate(tables):
        step = "" if system.discounted else f"_t{time}"
        layer = _LayerDuals(formulation, table, sign, f"Q{step}", size)
        for name in (each for each in formulation.families if each.endswith(step)):
            multipliers = certificate.rows.get(name, Multipliers(_NONE, np.zeros(0)))
            if name == f"bellman{step}":
                weights[time][multipliers.keys] = multipliers.values
            else:
                layer.add(name, multipliers)
    # Facts are limits on their points in the file, so they need no multipliers.
    return [each[: tables[0].logged] for each in weights]


class _LayerDuals:
    def __init__(self, formulation: Formulation, table: Table, sign: int, block: str, size: float) -> None:
        self._formulation = formulation
        self._table = table
        self._sign = sign
        self._columns = formulation.columns.blocks[block]
        self._numbers = table.numbers(Points(formulation.columns.points[block], formulation.system.anchors.state_dims))
        self._proof = begin_side(table, sign, size)
        rules = [each.rule for each in table.conditions]
        # For each rule with tangents in turn, its place among the file's conditions, if it has one.
        self._tangent_places = (
            sum(map(is_recorded, rules[:index])) if is_recorded(rule) else None
            for index, rule in enumerate(rules)
            if rule.needs_gradients
        )

    def add(self, name: str, multipliers: Multipliers) -> None:
        family = self._formulation.families[name]
        place = next(self._tangent_places) if isinstance(family, TangentRows) else None
        used = multipliers.values != 0
        keys, values = multipliers.keys[used], multipliers.values[used]
        if not len(keys) or name.startswith("known"):
            return
        if not isinstance(family, CostRows) and place is None:
            self._add_stated(name, keys, values)
            return
        heads, tails = (self._numbers[each] for each in np.divmod(keys, len(self._numbers)))
        if isinstance(family, CostRows):
            falls = family.heads.weights[0] < 0
            sources, sinks = (tails, heads) if falls else (heads, tails)
            add_arcs(self._table, self._sign, sources, sinks, values)
        else:
            self._proof["tangents"].append({"condition": place, "heads": heads, "tails": tails, "multipliers": values})

    def _add_stated(self, name: str, keys: Indices, values: Floats) -> None:
        batch = self._formulation.families[name].named(keys)
        rows, columns, entries = batch.terms
        of_q = (self._columns.start <= columns) & (columns < self._columns.stop)
        own, places = np.unique(columns[~of_q], return_inverse=True)
        numbers = np.empty_like(columns)
        numbers[of_q] = self._numbers[columns[of_q] - self._columns.start]
        numbers[~of_q] = len(self._table.same) + places
        variables = self._formulation.columns
        self._proof["stated_rows"].append(
            {
                "name": name,
                "multipliers": values,
                "rows": rows,
                "columns": numbers,
                "entries": entries,
                "limits": np.array(batch.limits()),
                "units": variables.units[own],
                "own_limits": np.array([variables.lower[own], variables.upper[own]]),
            }
        )
