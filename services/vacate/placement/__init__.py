"""Kubernetes rules as pure functions: selectors, quantities, taints, affinity, fit, protections."""
