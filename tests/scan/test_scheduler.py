import pytest

from sensiscan.scan.analysis_strategy import should_chunk
from sensiscan.scan.cost_queue import CostAwareQueue
from sensiscan.scan.request import PassMode
from sensiscan.scan.scheduler import Scheduler


@pytest.fixture
def scheduler():
    scheduler = Scheduler(PassMode.TRIAGE_THEN_FULL)
    scheduler.worker_count = 2
    return scheduler


def drain_queue(queue, worker_count):
    return [queue.pop(worker_count) for _ in range(len(queue))]


@pytest.mark.parametrize(("other_count", "expected"), [(0, True), (1, False), (9, False)])
def test_video_is_chunked_only_if_a_worker_would_be_idle(scheduler, other_count, expected):
    for file_id in range(other_count + 1):
        scheduler.add_full_pass(file_id, size_bytes=10**7, duration=300, priority=0)
    for _ in range(min(2, other_count + 1)):
        assert should_chunk(scheduler, scheduler.pop_item()) is expected


def test_video_in_its_first_pass_counts_as_work_for_the_other_worker(scheduler):
    scheduler.add_first_pass(1, 10**7)
    scheduler.add_full_pass(2, size_bytes=10**7, duration=300, priority=0)
    scheduler.pop_item()
    assert not should_chunk(scheduler, scheduler.pop_item())


def test_expensive_item_is_popped_while_the_rest_can_balance_it():
    queue = CostAwareQueue()
    for number in range(1, 101):
        queue.push(number, 1.0)
    queue.push("large", 20.0)
    order = drain_queue(queue, 2)
    assert 40 <= order.index("large") <= 41
    assert [item for item in order if item != "large"] == list(range(1, 101))


@pytest.mark.parametrize(
    ("worker_count", "expected"), [(1, "flagged small large"), (2, "flagged large small")]
)
def test_cost_never_outranks_a_flag_and_is_ignored_for_one_worker(worker_count, expected):
    queue = CostAwareQueue()
    queue.push("large", 99.0, rank=0.9)
    queue.push("small", 1.0, rank=0.5)
    queue.push("flagged", 1.0, rank=-0.5)
    assert drain_queue(queue, worker_count) == expected.split()
