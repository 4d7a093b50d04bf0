"""The `classify` command."""

from __future__ import annotations

import os
import sys
from contextlib import closing
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecdetect_core.errors import CodecDetectError

if TYPE_CHECKING:
    from codecdetect_core.audio import RawFormat
    from codecdetect_jobs.runner import Summary

app = typer.Typer()

_EXAMPLES = """Examples:

codecdetect classify call.wav

codecdetect classify 'calls/**/*.mp3' --format csv > results.csv

codecdetect classify s3://calls/2026/ --output s3://results/calls

Exit status: 0 finished; 1 finished with too many errors; 2 could not run."""
_INPUT, _OUTPUT, _ENGINE = "Input", "Output", "Where it runs"


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def _option(text: str, panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **settings)


@app.command(epilog=_EXAMPLES)
def classify(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT",
            help="Files, folders (searched recursively), globs, s3:// objects or prefixes, or - for standard input.",
            show_default=False,
        ),
    ] = None,
    manifest: Annotated[
        str | None,
        _option(
            "A list of recordings: text with one path a line, or CSV or Parquet with a path column. "
            "Other columns pass through to the results.",
            _INPUT,
            metavar="FILE",
        ),
    ] = None,
    trust_manifest: Annotated[
        bool,
        _option(
            "Take size_bytes and modified_at from the manifest, which saves a request for each recording.",
            _INPUT,
            "--trust-manifest",
        ),
    ] = False,
    encoding: Annotated[
        str | None,
        _option(
            "Of files with neither a header nor a telling extension (.ulaw, .sln16, .gsm ...): ulaw, alaw, s16le, "
            "s16be, u8, s8, s24le, s32le, f32le, gsm, g722, g729 or vox.",
            _INPUT,
            metavar="NAME",
        ),
    ] = None,
    sample_rate: Annotated[int | None, _option("Goes with --encoding.", _INPUT, metavar="HZ", min=1)] = None,
    channels: Annotated[int | None, _option("Goes with --encoding; 1 if left out.", _INPUT, metavar="N", min=1)] = None,
    format: Annotated[Format, _option("How results are printed when there is no --output.", _OUTPUT)] = Format.table,
    timeline: Annotated[
        bool,
        _option("Judge all of each recording, and say where its codec changes.", _OUTPUT, "--timeline"),
    ] = False,
    output: Annotated[
        str | None,
        _option(
            "A folder or s3:// prefix for Parquet results. Running again does only what is new, changed or unfinished.",
            _OUTPUT,
            metavar="URI",
        ),
    ] = None,
    prune: Annotated[
        bool, _option("Drop the rows of recordings that this run does not list.", _OUTPUT, "--prune")
    ] = False,
    overwrite: Annotated[bool, _option("Drop all earlier rows, as for another model.", _OUTPUT, "--overwrite")] = False,
    max_error_rate: Annotated[
        float,
        _option(
            "Exit with 1 if a greater share of this run's recordings give an error.",
            _OUTPUT,
            metavar="SHARE",
            min=0,
            max=1,
        ),
    ] = 0.01,
    model: Annotated[
        str | None, typer.Option(help="A model's folder, instead of the shipped one.", metavar="URI")
    ] = None,
    workers: Annotated[
        int | None, _option("Cores to use without Spark; all if left out.", _ENGINE, metavar="N", min=1)
    ] = None,
    master: Annotated[
        str | None, _option(r"Run on Spark: local\[2], spark://HOST:7077, yarn or k8s://...", _ENGINE, metavar="URL")
    ] = None,
) -> None:
    """Say which codecs each channel of each recording went through."""
    from codecdetect_jobs.classify import Classifier, Job
    from codecdetect_jobs.runner import Summary

    classifier = Classifier(model, timeline, raw_format(encoding, sample_rate, channels))
    job = Job(inputs or [], manifest, trust_manifest, classifier, master, workers)
    if output is not None:
        summary = job.store(output, overwrite=overwrite, prune=prune)
        if format is not Format.table:
            typer.echo(f"--output is always a folder of Parquet files. For {format}, leave it out and use >.", err=True)
    elif prune or overwrite:
        raise CodecDetectError("--prune and --overwrite need --output.")
    else:
        from codecdetect_jobs.terminal import write_results

        summary = Summary()
        try:
            with closing(job.rows(summary, bar=not sys.stdout.isatty())) as rows:
                write_results(rows, format.value, sys.stdout)
        except BrokenPipeError:  # as after `| head`: the run did not finish, which status 1 would say
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(2) from None

    errors = round(summary.counts["recordings_with_errors"])
    if output or summary.processed > 1 or summary.counts["sidecars_skipped"]:
        typer.echo(_in_words(summary, errors), err=True)
    if errors and errors / summary.processed > max_error_rate:
        if output:
            typer.echo("That is over --max-error-rate. `codecdetect report` lists the errors by cause.", err=True)
        raise typer.Exit(1)


def raw_format(encoding: str | None, sample_rate: int | None, channels: int | None) -> RawFormat | None:
    if not (encoding or sample_rate or channels):
        return None
    if not (encoding and sample_rate):
        raise CodecDetectError("Headerless files need both --encoding and --sample-rate.")
    from codecdetect_core.audio import RawFormat

    return RawFormat(encoding, sample_rate, channels or 1)


def _in_words(summary: Summary, errors: int) -> str:
    others = {
        "with errors": errors,
        "done before": summary.done_before,
        "pruned": summary.pruned,
        "sidecar files skipped": round(summary.counts["sidecars_skipped"]),
    }
    facts = [f"Recordings classified: {summary.processed:,}", *(f"{name}: {n:,}" for name, n in others.items() if n)]
    return "; ".join(facts) + "."
