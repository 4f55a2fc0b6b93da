"""Eviction coordination for fleets of Kubernetes clusters."""
