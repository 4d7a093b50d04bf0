"""The commands that search and score models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from codecdetect_jobs.cli.pipeline import PANEL, Changes, Master, Overwrite, RayAddress, RecipeArgument, parse_changes

if TYPE_CHECKING:
    from codecdetect_jobs.evaluate import Evaluation

app = typer.Typer()
_ERRORS_SHOWN = 10
_MEASURES = {"codec": "First codec", "chain": "Whole chain", "bitrate": "With the bit rate"}

_TUNE_HELP = r"""The recipe says what to vary:

\[search]

method = "grid"  # or "random" or "bayes", with trials = N

asha = true  # stop the trials that fall behind

space = { model.units = \[64, 128], model.dropout = \[0, 0.1] }

Exit status: 0 finished; 1 some trials failed; 2 could not run, or was interrupted."""


@app.command(rich_help_panel=PANEL, epilog=_TUNE_HELP)
def tune(
    recipe: RecipeArgument,
    output: Annotated[str, typer.Option(metavar="URI", help="A folder or s3:// prefix for trials.csv and model/.")],
    changes: Changes = None,
    cache: Annotated[
        str | None,
        typer.Option(metavar="URI", help="Where clips, features and trials go, if not in OUTPUT. Sweeps may share it."),
    ] = None,
    master: Master = None,
    ray_address: RayAddress = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a recipe's search, or what is left of it. The best model on the validation split lands in OUTPUT/model."""
    from codecdetect_core import storage
    from codecdetect_jobs.pipeline import spark_master
    from codecdetect_jobs.ray_cluster import require_train_extra
    from codecdetect_jobs.recipe import load_recipe
    from codecdetect_jobs.terminal import printable

    loaded = load_recipe(recipe, parse_changes(changes))
    require_train_extra()
    from codecdetect_jobs.tune import job

    sweep = job.tune(
        loaded, output, cache=cache, master=spark_master(master), ray_address=ray_address, overwrite=overwrite
    )
    typer.echo(printable(f"The best of {len(sweep.trials)} trials is {sweep.ranked()[0].describe()}."), err=True)
    typer.echo(printable(f"See {storage.join(output, 'model')} and {storage.join(output, job.TABLE)}."), err=True)
    if failed := sweep.having("failed"):
        typer.echo(f"The sweep is incomplete: {len(failed)} failed. The same command tries those again.", err=True)
        raise typer.Exit(1)


_EVALUATE_HELP = """Each row of a manifest needs a codec (the first that the speech went through) or a chain:

path,codec,chain

calls/a.wav,G.729,

calls/b.wav,,AMR-NB > PCMU

Optional columns: channel (from 0), bitrate_kbps, and snr_db, noise, condition and corpus to break scores down by.

Exit status: 0 finished; 1 some recordings could not be read; 2 could not run."""


@app.command(rich_help_panel=PANEL, epilog=_EVALUATE_HELP)
def evaluate(
    manifest: Annotated[
        str, typer.Argument(metavar="MANIFEST", help="CSV or Parquet, local or in S3. Paths count from its folder.")
    ],
    output: Annotated[
        str,
        typer.Option(
            metavar="URI", help="A folder or s3:// prefix for scores.json, answers.parquet and confusion.png."
        ),
    ],
    model: Annotated[
        str | None, typer.Option(metavar="URI", help="A model's folder, instead of the shipped one.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Cores to use without Spark; all if left out.")
    ] = None,
    master: Annotated[str | None, typer.Option(metavar="URL", help="Run on this Spark cluster.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the scores of another model or manifest.")
    ] = False,
) -> None:
    """Score a model on labelled recordings: accuracy, F1, each codec's error rates and a confusion matrix."""
    from codecdetect_jobs import evaluate as job
    from codecdetect_jobs.terminal import printable

    evaluation = job.evaluate(manifest, output, model=model, master=master, workers=workers, overwrite=overwrite)
    typer.echo(_in_words(evaluation))
    for message in evaluation.errors[:_ERRORS_SHOWN]:
        typer.echo(printable(message), err=True)
    typer.echo(printable(f"See {job.SCORES}, {job.ANSWERS} and {job.PICTURE} in {output}."), err=True)
    if evaluation.errors:
        raise typer.Exit(1)


def _in_words(evaluation: Evaluation) -> str:
    lines = [f"{'Codec':<12}{'Count':>8}{'Hits':>9}{'False positives':>18}{'False negatives':>18}{'F1':>8}"]
    for name, each in evaluation.scores["codec"].classes.items():
        rates = f"{each.hit_rate:>9.1%}{each.false_positive_rate:>18.1%}{each.false_negative_rate:>18.1%}"
        lines.append(f"{name:<12}{each.count:>8,}{rates}{each.f1:>8.3f}")
    lines.append("")
    for measure, scores in evaluation.scores.items():
        lines.append(
            f"{_MEASURES[measure]}: {scores.accuracy:.1%} of {scores.count:,} right, macro F1 {scores.macro_f1:.3f}"
        )
    if evaluation.errors:
        lines.append(f"Left out as unreadable: {len(evaluation.errors):,}")
    return "\n".join(lines)
