"""`services`: a private PostgreSQL and Redis."""

import click

from columnar_ingest.cli._common import plain


@click.group("services")
def command() -> None:
    """Start and stop a private PostgreSQL and Redis."""


@command.command()
def up() -> None:
    """Start them on loopback. The other commands find them, and their data is kept between runs."""
    import os

    from columnar_ingest.catalog.settings import services_folder, variable
    from columnar_ingest.testing.servers import Servers

    names = [variable("database_url"), variable("redis_url")]
    if all(os.environ.get(name) for name in names):
        click.echo(f"{' and '.join(names)} are set, so those servers are used and none is started.")
        return
    servers = Servers(services_folder())
    servers.start()
    click.echo(f"PostgreSQL is up on 127.0.0.1:{servers.postgres.port}, and Redis on 127.0.0.1:{servers.redis.port}.")
    click.echo(plain(f"Their data is in {servers.folder}, and their URLs in {servers.env_file}."))
    click.echo("Next: columnar-ingest db migrate")


@command.command()
def down() -> None:
    """Stop them. Their data stays."""
    from columnar_ingest.catalog.settings import services_folder
    from columnar_ingest.testing.servers import Servers

    if not services_folder().exists():
        click.echo("There are no private servers.")
        return
    Servers(services_folder()).stop()
    click.echo(plain(f"The private servers are stopped. Their data stays in {services_folder()}."))


@command.command()
def env() -> None:
    """Print their URLs, password included, for a shell: eval "$(columnar-ingest services env)"."""
    from columnar_ingest.catalog.settings import services_folder
    from columnar_ingest.testing.servers import ServerError, Servers

    if not services_folder().exists() or not (servers := Servers(services_folder())).env_file.exists():
        raise ServerError("No private servers are up. Run `columnar-ingest services up`.")
    for name, url in servers.environment.items():
        click.echo(f"export {name}={url}")
