import threading

from harness.waiting import wait_until
from sayso.client.proxy.worker_pool import WorkerPool


def test_full_pool_refuses_a_function_until_a_thread_is_free():
    pool, release, has_run = WorkerPool(2), threading.Event(), threading.Event()
    assert [pool.try_submit(release.wait) for _ in range(3)] == [True, True, False]
    release.set()
    wait_until(lambda: pool.try_submit(has_run.set))
    assert has_run.wait(15)
