"""The two ways in which a client is told where Kafka is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vacate.config import Settings
from vacate.config.loading import load_for_client
from vacate.config.settings import Kafka
from vacate.errors import VacateError
from vacate.messages.fields import explain

# The file's name, or a mapping with its keys. Either needs only the `kafka` section.
Config = Settings | Path | str | Mapping[str, Any] | None


def find_kafka(
    config: Config, bootstrap_servers: str | Sequence[str] | None, topic_prefix: str
) -> tuple[Kafka, Settings | None]:
    """With neither a configuration nor servers, VACATE_CONFIG names the configuration."""
    if bootstrap_servers is None:
        settings = config if isinstance(config, Settings) else load_for_client(config)
        return (settings.kafka, settings) if isinstance(settings, Settings) else (settings, None)
    if config is not None:
        raise VacateError("give a configuration or bootstrap_servers, not both")
    try:
        return Kafka.model_validate(
            {"bootstrapServers": bootstrap_servers, "topicPrefix": topic_prefix}
        ), None
    except ValidationError as error:
        raise VacateError(explain(error)) from None
