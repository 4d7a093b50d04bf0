"""The commands that take a recipe from a corpus to a model."""

import typer

app = typer.Typer()
