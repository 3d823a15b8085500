import threading

import pytest

from fitonce.cluster.threads import Threads


def test_results_come_in_order_though_tasks_end_out_of_it():
    second_ended = threading.Event()

    def task(scale, item):
        if item == 0:
            assert second_ended.wait(30)
        second_ended.set()
        return scale * item

    with Threads(2) as threads:
        assert list(threads.map(task, 10, range(9))) == list(range(0, 90, 10))


@pytest.mark.parametrize(("at_once", "most"), [(None, 5), (1, 2)])
def test_read_ahead_is_bounded(at_once, most):
    started = []
    with Threads(2) as threads:
        results = threads.map(lambda _, item: started.append(item), None, range(1000), at_once)
        next(results)
    assert len(started) <= most


def test_a_failed_task_stops_the_rest():
    started = []

    def task(_, item):
        started.append(item)
        raise KeyError(item)

    with pytest.raises(KeyError), Threads(2) as threads:
        list(threads.map(task, None, range(1000)))
    assert len(started) <= 4
