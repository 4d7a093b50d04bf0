import io
from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from benchmarks.report import make_archive
from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.classify import Job, result_schema
from codecdetect_jobs.cli import app
from codecdetect_jobs.pages.render import codec_name
from codecdetect_jobs.pages.report import report
from tests.audio.recordings import encoded

MARKUP = "<script>alert(1)<\\script>'\"); --"


def judged(path, chain, hours, day, **fields):
    usual = {"channel": 0, "status": "ok", "confidence": 0.99, "container_codec": "g711", "sample_rate": 8000}
    facts = {"chain": chain, "codec": (chain or ["pcm"])[0], "duration_s": hours * 3600, "bandwidth_hz": 3900}
    return usual | facts | {"path": f"/calls/{path}", "modified_at": datetime(2026, 3, day, tzinfo=UTC)} | fields


def failed(path, cause):
    return {
        "path": f"/calls/{path}",
        "status": "error",
        "error_kind": "unreadable",
        "message": f"/calls/{path}: {cause}",
    }


WIDE = {"container_codec": "pcm", "sample_rate": 16000}
ROWS = [
    judged("north/both.wav", ["amr_nb", "g711"], 1, 1, bitrate_kbps=12.2),
    judged("north/both.wav", ["amr_nb", "g711"], 1, 1, bitrate_kbps=12.2, channel=1),
    judged("north/mixed.wav", ["amr_nb", "g711"], 2, 1, bitrate_kbps=5.9),
    judged("north/mixed.wav", ["g711"], 2, 1, bitrate_kbps=64, channel=1, confidence=0.61),
    judged("south/in/upsampled.wav", ["g729"], 3, 4, bitrate_kbps=8, damaged=True, **WIDE),
    judged(f"{MARKUP}/{MARKUP}.wav", [], 1, 9, bandwidth_hz=7800, confidence=0.7, **WIDE),
    judged("south/silent.wav", [], 5, 4, status="no_speech", codec=None, confidence=None),
    failed("north/x.wav", "the file is empty"),
    failed("south/y.wav", "the file is empty"),
    failed("south/z.wav", MARKUP),
]


def store(folder, rows=ROWS):
    for number, part in enumerate((rows[:4], rows[4:])):
        file = io.BytesIO()
        pq.write_table(pa.Table.from_pylist([row | {"model": "m"} for row in part], result_schema()), file)
        storage.write_bytes(f"{folder}/part-{number}.parquet", file.getvalue())
    storage.write_bytes(f"{folder}/_state/other.parquet", b"not results")
    return str(folder)


def cells(page, section):
    rows = page.locator(f"{section} tr:has(td)").all_inner_texts()
    return [[cell.strip() for cell in row.split("\t") if cell.strip()] for row in rows]


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report[1]*")
    own = [
        "Path;" + MARKUP.replace(";", "") + ";Unused",
        *["/calls/north/both.wav;<b>Acme</b>;1"] * 2,
        "/elsewhere.wav;Other;1",
    ]
    (folder / "own.csv").write_text("\n".join(own))
    options = [
        "--output",
        f"{folder}/page.html",
        "--join",
        f"{folder}/own.csv",
        "--by",
        MARKUP.replace(";", "").upper(),
    ]
    outcome = CliRunner().invoke(app, ["report", store(folder / "results"), *options])
    assert outcome.exit_code == 0, outcome.exception
    return folder / "page.html"


def test_a_call_counts_once_under_each_of_its_codecs(page_file, show):
    page = show(page_file)
    assert page.locator("#totals b").all_inner_texts() == ["8", "12.0", "75.0%", "75.0%", "3"]
    assert cells(page, "#codecs") == [
        ["AMR-NB", "2", "50.0%", "3.0"],
        ["G.729", "1", "25.0%", "3.0"],
        ["G.711", "1", "25.0%", "2.0"],
        ["No codec found", "1", "25.0%", "1.0"],
    ]
    assert cells(page, "#chains")[0] == ["AMR-NB → G.711", "2", "50.0%", "3.0"]
    assert ["AMR-NB 12.2 kbit/s", "1", "25.0%", "1.0"] in cells(page, "#rates")
    assert cells(page, "#hidden") == [["AMR-NB in G.711", "2", "50.0%", "3.0"], ["G.729 in PCM", "1", "25.0%", "3.0"]]
    assert cells(page, "#wideband") == [["16 kHz", "75.0%", "3.0 of 4.0", "1 of 2"]]


def test_the_mix_by_folder_time_and_own_column(page_file, show):
    page = show(page_file)
    assert cells(page, "#folders")[0] == ["north/", "AMR-NB 75.0%", "4"]
    heights = [day.bounding_box()["height"] for day in page.locator("#time .columns div").all()]
    assert [round(4 * height / max(heights)) for height in heights] == [4, 0, 0, 1, 0, 0, 0, 0, 1]
    assert cells(page, ".breakdown") == [["No value", "AMR-NB 25.0%", "4"], ["<b>Acme</b>", "AMR-NB 100.0%", "2"]]


def test_doubts_and_errors_with_users_text_as_text(page_file, show):
    page = show(page_file)
    assert [(row[0], row[-1]) for row in cells(page, "#doubts")[:2]] == [
        ("north/mixed.wav", "61%"),
        (f"{MARKUP}/{MARKUP}.wav", "70%"),
    ]
    assert cells(page, "#errors") == [
        ["the file is empty", "unreadable", "north/x.wav", "2"],
        [MARKUP, "unreadable", "south/z.wav", "1"],
    ]
    assert "Without speech: 1. Damaged, and judged on what could be decoded: 1." in page.locator("#errors").inner_text()
    assert page.locator("script").count() == 0


def test_a_larger_archive_adds_up_on_a_phone_s_screen(tmp_path, show):
    make_archive(tmp_path, 6000)
    report(f"{tmp_path}/results", f"{tmp_path}/page.html", join=f"{tmp_path}/calls.parquet", folder_depth=2)
    page = show(tmp_path / "page.html", 380)
    expected = Counter(map(codec_name, pq.read_table(tmp_path / "results")["codec"].drop_null().to_pylist()))
    assert {row[0]: int(row[1].replace(",", "")) for row in cells(page, "#codecs")} == expected
    for section in "#folders", ".breakdown":
        assert sum(int(row[-1].replace(",", "")) for row in cells(page, section)) == expected.total()
    assert cells(page, "#folders")[0][0].endswith("/inbound/")


def test_real_results_in_s3_break_down_by_the_manifest_s_columns(tmp_path, s3_prefix, show):
    (tmp_path / "a.wav").write_bytes(encoded("ulaw.wav"))
    (tmp_path / "calls.csv").write_text("path,site\na.wav,Lisbon\ngone.wav,Osaka\nlost.wav,Osaka\n")
    Job([], str(tmp_path / "calls.csv"), workers=1).store(f"{s3_prefix}/results")
    report(f"{s3_prefix}/results", f"{s3_prefix}/page.html")
    (tmp_path / "page.html").write_bytes(storage.read_bytes(f"{s3_prefix}/page.html"))
    page = show(tmp_path / "page.html")
    assert [row[0] for row in cells(page, ".breakdown")] == ["Lisbon"]
    assert [row[1:] for row in cells(page, "#errors")] == [["missing", "gone.wav", "2"]]


def test_results_that_are_all_errors(tmp_path, show):
    report(store(tmp_path / "results", ROWS[-3:]), f"{tmp_path}/page.html")
    assert show(tmp_path / "page.html").locator("#totals b").all_inner_texts() == ["3", "0", "0.0%", "3"]


@pytest.mark.parametrize(
    ("table", "by", "message"),
    [
        ("path,site\nboth.wav,a\n", [], "No path in .* is among the results"),
        ("path,site\n/calls/north/both.wav,a\n/calls/north/both.wav,b\n", [], "both.wav more than once"),
        ("path,site\n/calls/north/both.wav,a\n", ["cite"], "no column 'cite'"),
        ("path,site\n/calls/north/both.wav,a\n", ["scores"], "Can't break down by 'scores'"),
        ("path\n/calls/north/both.wav\n", [], "no column but path"),
    ],
)
def test_a_join_that_would_mislead_is_refused(tmp_path, table, by, message):
    (tmp_path / "own.csv").write_text(table)
    with pytest.raises(CodecDetectError, match=message):
        report(store(tmp_path / "results"), f"{tmp_path}/page.html", join=f"{tmp_path}/own.csv", by=by)


def test_a_page_never_spoils_the_results_for_other_readers(tmp_path):
    results = store(tmp_path / "results")
    with pytest.raises(CodecDetectError, match="beside it"):
        report(f"{results}/", f"{results}/page.html")
    report(results, f"{results}/_page.html")
    report(results, f"{results}.html")
    assert pq.read_table(results).num_rows == len(ROWS)


def test_what_is_no_results_is_refused(tmp_path):
    (tmp_path / "rows.jsonl").write_text("{}\n")
    for results, message in (tmp_path, "holds no results"), (tmp_path / "rows.jsonl", "no Parquet file"):
        with pytest.raises(CodecDetectError, match=message):
            report(str(results), f"{tmp_path}.html")
