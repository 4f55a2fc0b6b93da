"""Chooses pods to move by the policy files of kubernetes-sigs/descheduler."""
