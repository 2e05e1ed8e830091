import numpy as np
import pytest

from shared.study.settings import MAX_MEMBERS
from shared.sums.money import MONEY, fraud_money, from_halves, in_halves
from shared.sums.release import MAX_ROWS, Declared, Release, ReleaseError, bounded_sum

RELEASE = Release("example", {"rows": Declared((), 1), "sums": bounded_sum((3,), each=16, sensitivity=16)}, 1)


def answer(rows=10.0, sums=(1.5, -2.25, 0.0)):
    return {"rows": np.array(rows), "sums": np.array(sums)}


def test_a_sum_is_the_same_in_any_order_and_close_to_the_float_sum():
    rng = np.random.default_rng(0)
    answers = [answer(sums=rng.normal(size=3) * 10.0 ** rng.integers(-3, 8)) for _ in range(50)]
    replies = [RELEASE.to_fixed_point(each) for each in answers]
    total = RELEASE.total(replies)["sums"]
    assert np.array_equal(total, RELEASE.total(reversed(replies))["sums"])
    np.testing.assert_allclose(total, sum(each["sums"] for each in answers), atol=1e-4, rtol=0)


def test_the_largest_consortium_at_the_limit_does_not_overflow():
    reply = RELEASE.to_fixed_point(answer(MAX_ROWS, [16 * MAX_ROWS, -16 * MAX_ROWS, 0]))
    total = RELEASE.total([reply] * MAX_MEMBERS)
    assert total["rows"] == MAX_ROWS * MAX_MEMBERS
    assert total["sums"].tolist() == [16 * MAX_ROWS * MAX_MEMBERS, -16 * MAX_ROWS * MAX_MEMBERS, 0]


@pytest.mark.parametrize(
    "bad",
    [
        answer(sums=[np.nan, 0, 0]),
        answer(sums=[np.inf, 0, 0]),
        answer(sums=[1, 2]),
        answer(rows=-1000),
        answer(rows=1e12),
        answer() | {"extra": np.array(1)},
        {"rows": np.array(1)},
    ],
)
def test_an_answer_outside_its_declaration_is_refused(bad):
    with pytest.raises(ReleaseError):
        RELEASE.to_fixed_point(bad)


@pytest.mark.parametrize("amounts", [[0.01, 19.99, 5.0], [1e16, 3e15, 7e15]])
def test_money_keeps_its_precision_from_cents_to_huge_sums(amounts):
    money = fraud_money(np.array([-5.0, 5, 5]), np.array([1, 1, 0]), np.array(amounts), [0, 16_384, 32_768])
    total = from_halves(MONEY.total([MONEY.to_fixed_point(in_halves(money))] * 2))
    assert total == pytest.approx([2 * (amounts[0] + amounts[1]), 2 * amounts[1], 0], abs=1e-3, rel=1e-12)
