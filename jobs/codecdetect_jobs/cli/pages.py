"""The commands that write pages."""

from typing import Annotated

import typer

from codecdetect_jobs.cli.classify import raw_format

app = typer.Typer()

Page = Annotated[str, typer.Option(help="The HTML file to write, on disk or in S3.", metavar="PAGE")]


@app.command(epilog="Example: codecdetect explain call.wav --output call.html")
def explain(
    file: Annotated[str, typer.Argument(help="A recording, on disk or in S3.", metavar="FILE")],
    output: Page,
    model: Annotated[
        str | None, typer.Option(help="A model's folder, instead of the shipped one.", metavar="URI")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Of a headerless file, as for classify: ulaw, alaw, s16le...", metavar="NAME")
    ] = None,
    sample_rate: Annotated[int | None, typer.Option(help="Goes with --encoding.", metavar="HZ", min=1)] = None,
    channels: Annotated[int | None, typer.Option(help="Goes with --encoding.", metavar="N", min=1)] = None,
) -> None:
    """Judge all of one recording, and write a page that shows the evidence. The page holds the recording's sound."""
    from codecdetect_jobs.pages.explain import explain

    explain(file, output, model=model, raw=raw_format(encoding, sample_rate, channels))
    typer.echo(f"Wrote {output}", err=True)


@app.command(epilog="Example: codecdetect report results/ --join calls.csv --by carrier --output report.html")
def report(
    results: Annotated[
        str, typer.Argument(help="The folder or s3:// prefix that classify --output wrote.", metavar="RESULTS")
    ],
    output: Page,
    join: Annotated[
        str | None,
        typer.Option(
            help="Your own CSV or Parquet table with a path column. Relative paths start at its folder.",
            metavar="TABLE",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            help="A column of that table, or of the results, to break the mix down by; may be repeated. "
            "If left out: the first six of the table, or else of the manifest.",
            metavar="COLUMN",
        ),
    ] = None,
    folder_depth: Annotated[
        int,
        typer.Option(help="How many levels below the common folder tell folders apart.", metavar="N", min=1, max=99),
    ] = 1,
) -> None:
    """Sum up an archive's results in one page: codecs, chains, folders, trends, doubts and errors."""
    from codecdetect_jobs.pages.report import report

    report(results, output, join=join, by=by or (), folder_depth=folder_depth)
    typer.echo(f"Wrote {output}", err=True)
