"""Kubernetes objects, trimmed to what a reconciler reads."""

from vacate.kube.records.budgets import BudgetRecord, read_budget
from vacate.kube.records.jobs import read_job_size
from vacate.kube.records.lifecycle import EVICTION_ID, LifecycleRecord, read_lifecycle
from vacate.kube.records.metadata import Metadata, Trimmed
from vacate.kube.records.others import (
    AttachmentRecord,
    NodeRecord,
    WorkloadRecord,
    read_attachment,
    read_bound_volume,
    read_name,
    read_node,
    read_workload,
)
from vacate.kube.records.pods import PodRecord, read_pod

__all__ = [
    "EVICTION_ID",
    "AttachmentRecord",
    "BudgetRecord",
    "LifecycleRecord",
    "Metadata",
    "NodeRecord",
    "PodRecord",
    "Trimmed",
    "WorkloadRecord",
    "read_attachment",
    "read_bound_volume",
    "read_budget",
    "read_job_size",
    "read_lifecycle",
    "read_name",
    "read_node",
    "read_pod",
    "read_workload",
]
