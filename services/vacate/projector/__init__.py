"""The only writer of the log: it folds the input topics into Postgres, and publishes what it decided."""
