"""The Kubernetes API: connections, watches, and what its answers mean."""
