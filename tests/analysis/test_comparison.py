import numpy as np
import pytest
from support.systems import STARTS, SYSTEM, affine, explored, sampled_policy, simulated, synthetic

import lipopt
from lipopt.analysis.scale_search import scaled


def entries(rows=200, **policies):
    problem = explored(rows, horizon=3)
    return {name: problem.replace(policy=policy) for name, policy in policies.items()}


def test_never_a_wrong_winner():
    named = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        base = explored(int(rng.integers(20, 200)), seed, horizon=3)
        problems = {
            f"p{k}": base.replace(policy=affine(rng.uniform(-0.5, 0.5), rng.uniform(-1.5, 1.5))) for k in range(3)
        }
        returns = {name: simulated(problem) for name, problem in problems.items()}
        result, best = lipopt.compare(problems, find_scale=False), max(returns, key=returns.get)
        assert best in result.contenders
        assert result.winner in (None, best)
        assert all(returns[name] > returns[rival] for name, beaten in result.beats.items() for rival in beaten)
        named += result.winner is not None
    assert 0 < named < 30


def test_winner_wins_up_to_its_scale_and_no_further():
    problems = entries(calm=affine(-0.3), push=affine(0, 1.3), shove=affine(0, 1.9))
    result = lipopt.compare(problems)
    assert result.winner == "calm"
    assert result.beats["calm"] == ("push", "shove")
    assert result.winner_scale == result.holds_up_to("calm", "push") < result.holds_up_to("calm", "shove")
    for factor, winner in ((1 - 1e-9, "calm"), (1.001, None)):
        raised = {name: scaled(problem, result.winner_scale * factor) for name, problem in problems.items()}
        assert lipopt.compare(raised, find_scale=False).winner == winner
    assert result.holds_up_to("shove", "calm") is None
    assert str(result).startswith("calm is the best")
    assert result.to_dataframe().policy.tolist() == ["calm", "push", "shove"]


def test_a_tie_has_no_winner():
    data = lipopt.Transitions([0.5], [0.5], [0.0], [0.5], [True])
    problem = lipopt.Discounted(data, affine(1), [0.5], gamma=0.5, function_class=lipopt.Lipschitz(1))
    result = lipopt.compare({"a": problem, "b": problem})
    assert result["a"].width == 0
    assert (result.winner, result.winner_scale, result.contenders) == (None, None, ("a", "b"))
    assert "No winner" in str(result)


def test_risks_add_up():
    result = lipopt.compare(
        entries(60, a=sampled_policy(0, 0.99), b=sampled_policy(1, 0.96), c=affine(0)), find_scale=False
    )
    assert result.confidence == pytest.approx(0.95)
    assert "with confidence 0.95" in str(result)
    assert lipopt.compare(entries(60, a=affine(0), b=affine(0.1))).confidence is None
    with pytest.raises(lipopt.InputError, match="risks add up"):
        lipopt.compare(entries(60, a=sampled_policy(0, 0.5), b=sampled_policy(1, 0.5)))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (explored(horizon=5), "horizons, 6 and 5"),
        (synthetic(200), "horizons, 6 and unlimited"),
        (explored(gamma=0.9), "discounts"),
        (explored(initial_states=STARTS[1:]), "initial states"),
        (explored(initial_weights=[0.5, 0.25, 0.25]), "weights"),
    ],
)
def test_different_returns_cannot_be_compared(other, message):
    with pytest.raises(lipopt.InputError, match=f"'a' and 'b' cannot be compared.*{message}"):
        lipopt.compare({"a": explored(), "b": other})


def test_order_of_starts_and_the_log_may_differ():
    result = lipopt.compare({"a": explored(50), "b": explored(80, 1, initial_states=STARTS[::-1])})
    assert result.contenders == ("a", "b")


def test_errors_name_the_policy():
    with pytest.raises(lipopt.AssumptionError, match="For 'rash'"):
        lipopt.compare({"a": explored(), "rash": explored(function_class=SYSTEM.scaled(0.1))})
    with pytest.raises(lipopt.InputError, match="'b'"):
        lipopt.compare({"a": explored(), "b": affine(1)})
    for bad in ({"a": explored()}, [explored(), explored()]):
        with pytest.raises(lipopt.InputError, match="two or more"):
            lipopt.compare(bad)


def test_names_stay_text_in_html():
    page = lipopt.compare(entries(30, **{"<b>": affine(0), "a & b": affine(0.1)}))._repr_html_()
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
