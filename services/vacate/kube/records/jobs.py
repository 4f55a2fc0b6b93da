"""How many pods a Job still wants to run at once."""

from msgspec import Raw, json

from vacate.kube.records.metadata import Metadata
from vacate.placement.objects import Condition, Part

_ENDINGS = ("SuccessCriteriaMet", "Complete", "FailureTarget", "Failed")


class _Spec(Part, frozen=True):
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False


class _Status(Part, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class _Job(Part, frozen=True):
    metadata: Metadata
    spec: _Spec
    status: _Status = _Status()


def read_job_size(raw: Raw | bytes) -> int:
    job = json.decode(raw, type=_Job)
    spec, status = job.spec, job.status
    has_ended = any(found.type in _ENDINGS and found.status == "True" for found in status.conditions)
    if has_ended or spec.suspend or job.metadata.deletion_timestamp:
        return 0
    if spec.completions is None:
        # One success ends a work queue.
        return 0 if status.succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - status.succeeded)
