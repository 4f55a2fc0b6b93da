"""Postgres: the log, the tables that copy its fold, and the queries over them."""
