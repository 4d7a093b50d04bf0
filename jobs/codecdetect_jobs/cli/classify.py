"""The `classify` command."""

import typer

app = typer.Typer()
