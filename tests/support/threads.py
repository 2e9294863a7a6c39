"""Counts threads inside a worker that has not loaded any library yet."""

import threading
import time

import psutil


def count_analysis_threads(paths):
    """Return the peak number of additional threads while the default models analyse each file."""
    process, counts = psutil.Process(), []

    def sample_thread_count():
        while True:
            counts.append(process.num_threads())
            time.sleep(0.001)

    threading.Thread(target=sample_thread_count, daemon=True).start()
    initial_count = process.num_threads()
    from sensiscan.analysis.video import analyse_video
    from sensiscan.scan.worker_tasks import load_models

    models, peaks = load_models([]), {}
    for path in paths:
        counts[:] = [process.num_threads()]  # The sampler may not be scheduled in time.
        with path.open("rb") as file:
            assert analyse_video(file, path.name, models).coverage.status == "complete"
        peaks[path.stem] = max(counts) - initial_count
    return peaks


def get_thread_limits():
    import cv2
    import torch

    return cv2.getNumThreads(), torch.get_num_threads()
