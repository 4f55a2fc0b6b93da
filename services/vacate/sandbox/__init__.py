"""Real Kafka, PostgreSQL and Kubernetes control planes on loopback, for the demo, tests and benchmarks."""

from vacate.sandbox.lifecycle import Sandbox, down, up

__all__ = ["Sandbox", "down", "up"]
