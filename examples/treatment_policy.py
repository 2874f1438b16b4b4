"""Decide whether to treat more patients, from records in which some kinds of patient were never treated.

Run: python examples/treatment_policy.py [--quick]
"""

import numpy as np
from _command import parser

import lipopt

options = parser(__doc__, figures=False).parse_args()
rng = np.random.default_rng(0)


def chance_of_cure(patients, treated):
    """Unknown to lipopt. It makes the records, and at the end it checks the answer."""
    return 0.4 + 0.15 * np.sin(2 * patients[:, 0]) + treated * (0.2 * patients[:, 0] + 0.05 * patients[:, 1])


# Doctors treated less as the first marker rose, and never past 0.6. Importance sampling cannot use such a log.
count = 10_000 if options.quick else 100_000
patients = rng.uniform(-1, 1, (count, 2))
treated = (rng.random(count) < 1 / (1 + np.exp(4 * patients[:, 0]))) & (patients[:, 0] <= 0.6)
records = lipopt.Transitions.from_bandit(patients, treated, rng.random(count) < chance_of_cure(patients, treated))

policies = {
    "treat above -1": lambda markers: markers[:, 0] > -1,
    "treat above 0": lambda markers: markers[:, 0] > 0,
}
population = patients[:2000]
problems = {
    name: lipopt.FiniteHorizon(
        records,
        policy,
        population,
        horizon=1,
        function_class=lipopt.Lipschitz(0.6),
        reward_range=(0, 1),
        noise=lipopt.RandomNoise(independent=True),
    )
    for name, policy in policies.items()
}
comparison = lipopt.compare(problems, find_scale=False)
print(comparison, end="\n\n")

# Patients above 0 are treated under both, so what is unknown about them cancels.
gain = comparison.difference("treat above 0", "treat above -1")
print(gain)
everyone, some = (chance_of_cure(population, policy(population)).mean() for policy in policies.values())
print(f"The true difference is {some - everyone:.4f}.")
assert gain.lower <= some - everyone <= gain.upper
