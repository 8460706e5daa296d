import time
from queue import SimpleQueue
from random import Random
from threading import Event

import pytest

from dropweights.engine.batching import Batcher


def test_a_lone_item_goes_at_once_and_those_that_wait_go_together():
    batches, free = SimpleQueue(), Event()

    def work(batch):
        batches.put(batch)
        free.wait()

    batcher = Batcher(work, size=4, threads=1)
    batcher.put(1)
    assert batches.get(timeout=30) == [1]
    for item in range(2, 8):
        batcher.put(item)
    free.set()
    batcher.close()
    assert [batches.get_nowait(), batches.get_nowait()] == [[2, 3, 4, 5], [6, 7]]


def test_urgent_items_go_first_but_not_for_ever_and_withdrawn_ones_never():
    order, began, free = [], Event(), Event()

    def work(batch):
        began.set()
        free.wait()
        order.extend(batch)

    batcher = Batcher(work, size=1, threads=1)
    batcher.put("running")
    assert began.wait(30)
    for item in "abc":
        batcher.put(item, bulk=True)
    for item in "1234567":
        batcher.put(item)
    batcher.put("0", first=True)
    assert [batcher.withdraw(it) for it in ("running", "b", "2", "2")] == [False, True, True, False]
    free.set()
    batcher.close()
    assert "".join(order[1:]) == "0134a567c"


@pytest.mark.parametrize("seed", range(5))
def test_each_item_is_worked_on_or_withdrawn_exactly_once(seed):
    chance, done = Random(seed), SimpleQueue()
    batcher = Batcher(lambda batch: [done.put(item) for item in batch], size=4, threads=3)
    for item in range(5000):
        batcher.put(item, bulk=chance.random() < 0.5)
        if chance.random() < 0.3 and batcher.withdraw(other := item - chance.randrange(8)):
            done.put(other)
        if chance.random() < 0.05:
            time.sleep(0)
    assert sorted(done.get(timeout=30) for _ in range(5000)) == list(range(5000))
    batcher.close()
    assert done.empty()
