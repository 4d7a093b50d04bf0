"""The `codecdetect` command. Each command imports its job when it runs, so that start-up stays quick."""

import traceback
from typing import Annotated

import typer

from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.cli import classify, pages, pipeline, research

app = typer.Typer(
    help="Tell, from decoded speech alone, which codecs a recording went through.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for commands in (classify, pages, pipeline, research):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"codecdetect {version('codecdetect')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    """Status 1 means that a run finished with errors, so whatever stops a run gives 2."""
    try:
        app()
    except CodecDetectError as error:
        from codecdetect_jobs.terminal import printable

        typer.echo("codecdetect: " + "\n".join(map(printable, str(error).split("\n"))), err=True)
        raise SystemExit(2) from None
    except ModuleNotFoundError as error:
        typer.echo(f"codecdetect: this command needs {error.name}. Run: pip install 'codecdetect[train]'", err=True)
        raise SystemExit(2) from None
    except Exception:
        traceback.print_exc()
        raise SystemExit(2) from None
