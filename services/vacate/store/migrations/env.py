"""Run by alembic, on the connection that `vacate migrate` hands it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="vacate")
with context.begin_transaction():
    context.run_migrations()
