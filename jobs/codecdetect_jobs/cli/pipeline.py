"""The commands that take a recipe from a corpus to a model."""

from __future__ import annotations

import tomllib
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecdetect_core.errors import CodecDetectError

if TYPE_CHECKING:
    from codecdetect_jobs.pipeline import Pipeline

app = typer.Typer()
PANEL = "Making a model"

RecipeArgument = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A TOML file, local or in S3. recipes/demo.toml is a small one to copy.")
]
Output = Annotated[
    str, typer.Option(metavar="URI", help="A folder or s3:// prefix, which gets clips/, features/, model/ and so on.")
]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key of the recipe, as in training.epochs=3. Repeatable."),
]
Master = Annotated[
    str | None,
    typer.Option(metavar="URL", help="A Spark cluster, or 'none' for plain processes. An embedded Spark if left out."),
]
RayAddress = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster. An embedded Ray if left out.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what another recipe left in the output.")]


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    """A value is TOML, or else plain text, so that a path needs no quotes."""
    values = {}
    for change in changes or ():
        key, equals, value = change.partition("=")
        if not equals:
            raise CodecDetectError(f"--set takes KEY=VALUE, not {change!r}")
        try:
            values[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = value
    return values


def _pipeline(
    recipe: str, output: str, changes: list[str] | None, master: str | None, ray_address: str | None, overwrite: bool
) -> Pipeline:
    from codecdetect_jobs.pipeline import Pipeline, spark_master
    from codecdetect_jobs.recipe import load_recipe

    return Pipeline(load_recipe(recipe, parse_changes(changes)), output, spark_master(master), ray_address, overwrite)


@app.command(rich_help_panel=PANEL)
def run(
    recipe: RecipeArgument,
    output: Output,
    changes: Changes = None,
    master: Master = None,
    ray_address: RayAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Transcode, featurize, train and evaluate, skipping what is done. The model lands in OUTPUT/model."""
    _pipeline(recipe, output, changes, master, ray_address, overwrite).run()


@app.command(rich_help_panel=PANEL)
def transcode(
    recipe: RecipeArgument, output: Output, changes: Changes = None, master: Master = None, overwrite: Overwrite = False
) -> None:
    """Put a recipe's speech through its conditions and real encoders, into labelled clips in OUTPUT/clips."""
    _pipeline(recipe, output, changes, master, None, overwrite).transcode()


@app.command(rich_help_panel=PANEL)
def featurize(
    recipe: RecipeArgument, output: Output, changes: Changes = None, master: Master = None, overwrite: Overwrite = False
) -> None:
    """Turn OUTPUT/clips into the recipe's features, in OUTPUT/features."""
    _pipeline(recipe, output, changes, master, None, overwrite).featurize()


@app.command(rich_help_panel=PANEL)
def train(
    recipe: RecipeArgument,
    output: Output,
    changes: Changes = None,
    ray_address: RayAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Train on OUTPUT/features into OUTPUT/model. An interrupted run goes on from its last epoch."""
    _pipeline(recipe, output, changes, None, ray_address, overwrite).train()
