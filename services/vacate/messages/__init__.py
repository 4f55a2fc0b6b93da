"""The wire formats: what goes onto each Kafka topic, and how it is checked coming off."""
