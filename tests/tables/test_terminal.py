import csv
import dataclasses
import io
import json
from datetime import UTC, datetime

import pytest
from rich.cells import cell_len

from codecdetect_core.result import Result, Segment
from codecdetect_jobs.terminal import write_results


def row(**fields):
    mobile = {"codec": "amr_nb", "chain": ["amr_nb", "g711"], "bitrate_kbps": 12.2, "confidence": 0.9999}
    usual = {"path": "/calls/a.wav", "channel": 0, "status": "ok", "duration_s": 185.0, "bandwidth_hz": 3900.0}
    result = Result(model="m", classified_at=datetime(2026, 3, 4, tzinfo=UTC), **usual | mobile | fields)
    return dataclasses.asdict(result)


def written(rows, format):
    stream = io.StringIO(newline="")
    write_results(rows, format, stream)
    return stream.getvalue()


def test_the_table():
    segments = [Segment(0, 12.5, "g729", 0.9), Segment(12.5, 185, "amr_nb", 0.98)]
    nothing = {"codec": None, "chain": [], "confidence": None, "bandwidth_hz": None}
    rows = [
        row(segments=segments, also_found=["g729"]),
        row(channel=1, status="no_speech", message="only silence was found", **nothing),
        row(
            path="/calls/b.wav",
            channel=None,
            status="error",
            message="/calls/b.wav: the file is empty",
            duration_s=None,
            **nothing,
        ),
    ]
    assert written(rows, "table").splitlines() == [
        "FILE                         CH  CODECS, OLDEST FIRST      SURE     BAND  LENGTH",
        "/calls/",
        "  a.wav                       0  amr_nb 12.2k > g711       >99%  3.9 kHz    3:05",
        "                                 also found: g729",
        "                                   0.0 s - 12.5 s   g729       90%",
        "                                  12.5 s - 3:05     amr_nb     98%",
        "                              1  no speech                                  3:05",
        "                                 only silence was found",
        "  b.wav                          ERROR",
        "                                 the file is empty",
    ]


def test_the_table_fits_80_columns_and_loses_nothing():
    name = "通話" * 60 + ".wav"
    long = row(path=f"/{'deep/' * 30}{name}", chain=["amr_wb", "g723_1", "ima_adpcm", "gsm_fr"], message="why " * 50)
    table = written([long | {"note": "x" * 200}], "table")
    assert max(map(cell_len, table.splitlines())) <= 80
    assert name in table.replace("\n", "")
    assert "ima_adpcm > gsm_fr" in table


def test_names_cannot_drive_the_terminal():
    table = written([row(path="/a\x1b[2J\n\u202e[red].wav", message="\x9b1m\r") | {"\x07": "\x1b]0;x"}], "table")
    assert table.replace("\n", "").isprintable()
    assert r"a\x1b[2J\n\u202e[red].wav" in table


@pytest.mark.parametrize("text", ["=1+1", "+44", "-x", "@SUM(A1)", "\t=1", "\r=1", " =1"])
def test_no_cell_is_a_formula(text):
    header, cells = csv.reader(
        io.StringIO(written([row(message=text) | {text: text, "gain": -3.5}], "csv"), newline="")
    )
    assert header[-2] == cells[-2] == cells[header.index("message")] == f"'{text}"
    assert cells[-1] == "-3.5"
    assert json.loads(cells[header.index("chain")]) == ["amr_nb", "g711"]


def test_json_lines_are_strict_json():
    line = written([row() | {"scores": [("mp3", 0.5)], "gain": float("nan"), "note": "\x1b\n"}], "jsonl")
    parsed = json.loads(line, parse_constant=pytest.fail)
    assert line.removesuffix("\n").isprintable()
    assert (parsed["scores"], parsed["gain"], parsed["note"]) == ({"mp3": 0.5}, None, "\x1b\n")
    assert parsed["classified_at"] == "2026-03-04T00:00:00+00:00"


@pytest.mark.parametrize("format", ["table", "jsonl", "csv"])
def test_rows_are_written_as_they_come(format):
    stream = io.StringIO()

    def rows():
        yield row()
        assert "a.wav" in stream.getvalue()
        yield row(path="/calls/b.wav")

    write_results(rows(), format, stream)
    assert "b.wav" in stream.getvalue()
