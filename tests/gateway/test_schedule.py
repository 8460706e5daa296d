from concurrent.futures import ThreadPoolExecutor, wait

from dropweights.gateway.schedule import Schedule


def test_a_new_image_starts_the_wait_anew():
    schedule = Schedule(30)
    for key, seconds in (("a", 0), ("b", 0.01), ("a", 600)):
        schedule.arrived(key, seconds)
    schedule.arrived("a", 0, unless_waiting=True)
    assert schedule.take() == "b"
    assert schedule.backlog()[0] == 2


def test_a_series_goes_to_one_worker_and_an_arrival_meanwhile_is_not_lost():
    schedule = Schedule(30)
    schedule.arrived("a", 0)
    assert schedule.take() == "a"
    schedule.arrived("a", 0)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(schedule.take)
        assert not wait([second], 0.1).done
        schedule.done("a", rest=600)
        assert second.result() == "a"


def test_a_postponed_series_stays_overdue_and_a_resting_one_does_not():
    schedule = Schedule(0.05)
    schedule.arrived("a", -100)
    for _ in range(3):
        schedule.postpone(schedule.take())
    assert schedule.backlog()[1] > 100
    schedule.done(schedule.take(), rest=0)
    assert schedule.backlog() == (0, 0)
    assert schedule.take() == "a"
    schedule.close()
    assert schedule.take() is None
