"""Versioned migrations of the `catalog` schema."""

import threading
from pathlib import Path

from columnar_ingest.catalog.database import REVISION, WRITER_LOCK, Database, explained
from columnar_ingest.errors import ConfigurationError

_OLDEST_SERVER = 14
# Alembic keeps its connection in module globals, so two threads would migrate each other's databases.
_ALEMBIC = threading.Lock()


def migrate(database: Database) -> tuple[str | None, str]:
    """Bring the schema up to date, in one transaction. Returns the revision before and the revision now.

    Args:
        database: Where the `catalog` schema is, or is to be created.
    """
    # Only this command pays for importing them.
    import sqlalchemy
    from alembic import command
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext
    from alembic.util import CommandError

    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=database.connect, poolclass=sqlalchemy.NullPool)
    with _ALEMBIC, explained():
        try:
            with engine.begin() as connection:
                if (connection.dialect.server_version_info or ()) < (_OLDEST_SERVER,):
                    raise ConfigurationError(f"The catalogue needs PostgreSQL {_OLDEST_SERVER} or later.")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITER_LOCK})")
                if not sqlalchemy.inspect(connection).has_schema("catalog"):
                    connection.exec_driver_sql("CREATE SCHEMA catalog")
                context = MigrationContext.configure(connection, opts={"version_table_schema": "catalog"})
                before = context.get_current_revision()
                config = Config(attributes={"connection": connection})
                config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
                command.upgrade(config, "head")
        except sqlalchemy.exc.DBAPIError as error:
            raise error.orig or error from None
        except CommandError as error:
            raise ConfigurationError(f"{error}: a newer columnar-ingest has migrated this database.") from None
    return before, REVISION
