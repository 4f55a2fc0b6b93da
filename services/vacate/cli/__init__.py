"""The `vacate` command."""
