"""The configuration: one YAML file, any value of which the environment can set."""

from vacate.config.loading import load
from vacate.config.settings import Settings

__all__ = ["Settings", "load"]
