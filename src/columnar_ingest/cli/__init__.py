"""The `columnar-ingest` command. Each subcommand imports the library only when it runs."""

import io
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import click

from columnar_ingest.cli._common import report_failure, start_invocation
from columnar_ingest.errors import OUT_OF_MEMORY, IngestError

# Where each subcommand is: `module:name`, or a module that calls it `command`.
_MODULES = {
    "demo": "demo",
    "draft": "draft",
    "run": "run:run_command",
    "import": "importing",
    "status": "analysis:status_command",
    "diff": "analysis:diff_command",
    "explain": "analysis:explain_command",
    "fields": "fields",
    "report": "analysis:report_command",
    "mark": "mark",
    "prune": "prune",
    "ui": "run:ui_command",
    "services": "services",
    "inspect": "inspect",
    "db": "db",
    "merchant": "merchant",
    "flow": "flow",
    "worker": "worker",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module, _, name = _MODULES[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"{__name__}.{module}"), name or "command")
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="columnar-ingest")
@click.option("--store", metavar="FOLDER|S3_URL", help="The store, for any command. Also accepted after the command.")
@click.pass_context
def _cli(context: click.Context, store: str | None) -> None:
    """Copy catalogues out of APIs, and know whether each copy is whole.

    New here? Try `columnar-ingest demo`.
    """
    context.meta["store"] = store


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 0 done, 1 failed, blocked or held, 2 wrong usage.

    Args:
        arguments: The words after `columnar-ingest`; by default, this process's.
    """
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no letters for most languages
        with suppress(OSError):  # it began as a file, and its descriptor is now a pipe's
            sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    start_invocation(as_json="--json" in arguments)
    try:
        code = _cli.main(arguments, prog_name="columnar-ingest", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        report_failure(error.format_message(), say=False)
        return error.exit_code
    except click.Abort:
        report_failure("Interrupted.")
        return 1
    except (IngestError, OSError) as error:
        report_failure(str(error))
        return 1
    except MemoryError:
        report_failure(f"{OUT_OF_MEMORY} ask for fewer days or assets, or lower POLARS_MAX_THREADS.")
        return 1
    except Exception as error:
        report_failure(f"Unexpected {type(error).__name__}; see standard error.", say=False)
        raise
    return code if isinstance(code, int) else 0
