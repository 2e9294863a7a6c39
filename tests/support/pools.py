"""Runs single tasks on a pool, and waits for processes to exit."""

import asyncio
import time

import psutil

from sensiscan.workers.pool import WorkerLease
from sensiscan.workers.task import WorkerFailedError


def run_on_pool(pool, function, *arguments):
    """Return the result, or the `WorkerFailedError` of the second attempt."""

    async def run_task():
        with WorkerLease(pool) as lease:
            try:
                return await lease.run_with_retry(function, *arguments)
            except WorkerFailedError as error:
                return error

    async def supervise_task():
        task = asyncio.create_task(run_task())
        while not task.done():
            pool.update_workers()
            await pool.wait_for_change(0.1)
        return task.result()

    return asyncio.run(supervise_task())


def wait_for_exit(pid):
    """Return whether the process exits within 10 s."""
    for _ in range(500):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False
