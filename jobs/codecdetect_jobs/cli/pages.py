"""The commands that write pages."""

import typer

app = typer.Typer()
