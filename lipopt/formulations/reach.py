"""The longest-path program of a graph of boxes. Unlike the other programs, it proves nothing if a row is dropped.

It minimises the mean of V over the starts, where for each branch b, with reward limit r,

    U_b ≥ r + γ V(each successor)        U_b ≥ r + γ (its exit)

and V(node) ≥ U_b for each of its branches. A node with limits on its branches' probabilities has instead the dual of
its worst mixture, which takes two rows for each branch and not one for each vertex of the limits:

    V ≥ λ + Σ t_b        t_b ≥ least_b (U_b − λ)        t_b ≥ most_b (U_b − λ)
"""

import numpy as np
from scipy.sparse import csr_array, vstack

from lipopt._utils.arrays import Floats, Indices, times
from lipopt.certificates.reach import ReachCertificate, all_steps, unbounded_nodes
from lipopt.formulations.export.program import Program, consecutive
from lipopt.system.reachability import ReachProblem


def longest_path_program(reach: ReachProblem, certificate: ReachCertificate, side: int) -> Program | None:
    """The program for minus the return (side 0) or the return (side 1), or None if that has no finite bound."""
    steps, branches, gamma = all_steps(reach, certificate), certificate.branches, reach.horizon.gamma
    count, owners = len(certificate.times), branches.owners
    rewards, exits = steps.rewards[side], steps.exits[side]
    caps = reach.horizon.caps[side, certificate.times]
    lost = unbounded_nodes(owners, steps.sources, steps.successors, np.maximum(rewards, exits) == np.inf, caps)
    if reach.weights[lost[: len(reach.starts)]].any():
        return None

    # A node without a finite bound is then out of reach of the starts that count, and gets no rows.
    mixing = np.bincount(owners, (branches.least > 0) | (branches.most < 1), count) > 0
    mixing &= (np.bincount(owners, minlength=count) > 1) & ~lost
    mixed, plain = np.flatnonzero(mixing[owners]), np.flatnonzero(~mixing[owners] & ~lost[owners])
    mixers = np.flatnonzero(mixing)
    columns = consecutive([("V", count), ("U", len(owners)), ("level", len(mixers)), ("excess", len(mixed))])
    returns = count + np.arange(len(owners))
    levels = count + len(owners) + mixing.cumsum() - 1
    excesses = count + len(owners) + len(mixers) + np.arange(len(mixed))
    width = count + len(owners) + len(mixers) + len(mixed)

    def rows(*terms: tuple[Indices, Floats | float]) -> csr_array:
        """One row for each entry of the terms, which are columns and their coefficients."""
        size = len(terms[0][0])
        entries = np.concatenate([np.broadcast_to(coefficients, size) for _, coefficients in terms])
        places = np.tile(np.arange(size), len(terms)), np.concatenate([columns for columns, _ in terms])
        return csr_array((entries, places), shape=(size, width))

    def excess_rows(chances: Floats) -> csr_array:
        return rows((excesses, 1.0), (returns[mixed], -chances[mixed]), (levels[owners[mixed]], chances[mixed]))

    edges = np.flatnonzero(~lost[owners[steps.sources]])
    sources = steps.sources[edges]
    sums = csr_array((np.ones(len(mixed)), (np.searchsorted(mixers, owners[mixed]), excesses)), (len(mixers), width))
    blocks = {
        "successor": rows((returns[sources], 1.0), (steps.successors[edges], -gamma)),
        "action": rows((owners[plain].astype(np.intp), 1.0), (returns[plain], -1.0)),
        "mixture": rows((mixers, 1.0), (levels[mixers], -1.0)) - sums,
        "least": excess_rows(branches.least),
        "most": excess_rows(branches.most),
    }
    matrix = csr_array(vstack(list(blocks.values())))
    matrix.eliminate_zeros()

    lower = np.full(width, -np.inf)
    bare = np.flatnonzero((np.bincount(owners, minlength=count) == 0) & ~lost)
    lower[bare] = caps[bare]
    exiting = np.flatnonzero((exits > -np.inf) & ~lost[owners])
    lower[returns[exiting]] = rewards[exiting] + times(gamma, exits[exiting])
    return Program(
        sense="minimize",
        objective=np.pad(reach.weights, (0, width - len(reach.weights))),
        offset=0.0,
        matrix=matrix,
        row_lower=np.pad(rewards[sources], (0, matrix.shape[0] - len(sources))),
        row_upper=np.full(matrix.shape[0], np.inf),
        lower=lower,
        upper=np.full(width, np.inf),
        rows=consecutive((name, block.shape[0]) for name, block in blocks.items()),
        columns=columns,
    )
