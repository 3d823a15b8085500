"""The ledger alone, with a clock that the tests move."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fitonce.cluster.ledger import Account, Ledger, Limits


class World:
    def __init__(self, **limits):
        self.now, self.held = 0.0, []
        self.ledger = Ledger(Limits(**limits), clock=lambda: self.now)

    def job(self, tasks, parent=None, **options):
        account = self.ledger.open(parent or self.ledger.root, **options)
        for _ in range(tasks):
            self.ledger.request(account, lambda: self.held.append(account) or True)
        return account

    def end_tasks(self, count, seconds=1.0):
        ended = []
        for _ in range(count):
            self.now += seconds
            ended.append(self.held.pop(0))
            self.ledger.release(ended[-1])
        return Counter(ended)


def test_idle_cores_are_lent_and_shared_again_when_another_job_wants_them():
    world = World(cores=4)
    first = world.job(100)
    assert first.cores == 4
    second = world.job(10)
    world.end_tasks(4)
    assert (first.cores, second.cores) == (2, 2)
    world.end_tasks(30)
    assert (first.cores, second.cores) == (4, 0)


def test_a_late_job_shares_one_core_and_does_not_catch_up():
    world = World(cores=1)
    first = world.job(200)
    world.end_tasks(100)
    second = world.job(200)
    assert world.end_tasks(20) == {first: 10, second: 10}


def test_a_higher_priority_gets_every_core_that_it_can_use():
    world = World(cores=3)
    low, high = world.job(50), world.job(50, priority=1, cores=2)
    world.end_tasks(3)
    assert (low.cores, high.cores) == (1, 2)


def test_memory_must_fit_the_submission_and_the_cluster_and_comes_back():
    ledger = Ledger(Limits(cores=2, memory=100))
    small, large = Account(Limits(memory=30), ledger.root), Account(Limits(), ledger.root)
    assert ledger.open(small, memory=31) is None
    first = ledger.open(small, memory=30)
    assert ledger.open(large, memory=71) is None
    ledger.close(first)
    assert ledger.open(large, memory=100)


def test_each_limit_is_named_when_it_is_reached():
    world = World(cores=2, seconds=10)
    world.now = 50  # Time counts from the first core.
    assert world.ledger.exhausted(job := world.job(1)) == ""
    world.now = 60
    assert (world.ledger.exhausted(job), world.ledger.deadline(job)) == ("cluster's time", 60)

    world = World(cores=2, core_seconds=10, bytes_read=100)
    job = world.job(2)
    world.now = 4.9
    world.ledger.charge(job, 99)
    assert world.ledger.exhausted(job) == ""
    world.ledger.charge(job, 1)
    assert "bytes" in world.ledger.exhausted(job)
    world.now = 5
    assert "core-seconds" in world.ledger.exhausted(job)


@given(st.integers(1, 6), st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4), st.integers(0, 2), st.booleans())))
def test_no_limit_is_passed_and_no_core_idles_while_a_task_could_run(cores, jobs):
    world = World(cores=cores)
    narrow = Account(Limits(cores=2), world.ledger.root)
    left = {
        world.job(tasks, narrow if is_narrow else None, cores=most, priority=priority): tasks
        for tasks, most, priority, is_narrow in jobs
    }
    while world.held:
        assert all(above.cores <= above.limits.cores for job in left for above in job.lineage())
        waiting = [job for job, tasks in left.items() if tasks > job.cores]
        assert all(any(above.cores == above.limits.cores for above in job.lineage()) for job in waiting)
        (ended,) = world.end_tasks(1)
        left[ended] -= 1
    assert not any(left.values())
