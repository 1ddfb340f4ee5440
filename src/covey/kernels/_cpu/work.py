"""How many threads a job is worth."""

from covey._backend.threads import thread_count

_WORK_PER_THREAD = 2.5e6  # column differences; fewer take no longer than waking a thread


def workers(work: float) -> int:
    return 1 if work < 2 * _WORK_PER_THREAD else int(min(thread_count(), work / _WORK_PER_THREAD))
