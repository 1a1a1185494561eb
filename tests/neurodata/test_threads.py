import threading
import time

import pytest

from neurolingua.neurodata.errors import InputError
from neurolingua.neurodata.io.threads import groups_in_threads, in_threads


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


def test_items_run_together_and_come_back_in_order():
    barrier = threading.Barrier(3, timeout=30)

    def slow(number):
        barrier.wait()
        time.sleep(0.002 * (6 - number))
        return sum(in_threads(abs, [number, -number]))

    assert [*in_threads(slow, range(6))] == [0, 2, 4, 6, 8, 10]


def test_few_results_wait_for_a_slow_reader():
    started = []
    results = in_threads(started.append, range(100))
    next(results)
    results.close()
    assert len(started) <= 5


def test_the_first_error_is_raised_and_stops_the_rest():
    started = []

    def fail(number):
        started.append(number)
        raise InputError(f"item {number}")

    with pytest.raises(InputError, match="item 0"):
        list(in_threads(fail, range(100)))
    assert len(started) <= 5


def test_groups_keep_their_own_results():
    groups = groups_in_threads(lambda name, n: name * n, {"b": [1, 2], "c": [], "a": [3]})
    assert [(name, [*own]) for name, own in groups] == [
        ("a", ["aaa"]),
        ("b", ["b", "bb"]),
        ("c", []),
    ]
