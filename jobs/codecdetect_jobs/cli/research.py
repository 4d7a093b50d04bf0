"""The commands that search and score models."""

import typer

app = typer.Typer()
