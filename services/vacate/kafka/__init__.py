"""Kafka, behind a few small classes whose errors are vacate's."""
