"""Alembic's entry. `migrate` passes the connection, whose transaction is already open."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="catalog")
context.run_migrations()
