"""An archive's page: what its calls went through, and where and when."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.pages import archive
from codecdetect_jobs.pages.archive import Database
from codecdetect_jobs.pages.render import check_destination, write_page

Row = dict[str, Any]

_ROWS_SHOWN = 15
_WIDEBAND_FROM_HZ = 16_000
_TELEPHONE_BAND_UP_TO_HZ = 4_500
_MOST_PERIODS = 62
# unit: about how long it is, and how it is written
_PERIODS = {
    "hour": (timedelta(hours=1), "%d %b %Y %H:00"),
    "day": (timedelta(days=1), "%d %b %Y"),
    "week": (timedelta(weeks=1), "%d %b %Y"),
    "month": (timedelta(days=30), "%b %Y"),
    "year": (timedelta(days=365), "%Y"),
}
# Files of varying bit rate each have a mean of their own.
_RATE = "CASE WHEN codec IN ('opus', 'aac', 'vorbis', 'mp3') THEN round(bitrate_kbps) ELSE round(bitrate_kbps, 2) END"
_JUDGED = "status = 'ok'"
_NAMED = f"{_JUDGED} AND codec NOT IN ('pcm', 'unknown')"
_HIDDEN = f"{_NAMED} AND (container_codec = 'pcm' OR contains(chain, '>'))"
_WIDEBAND = f"{_JUDGED} AND sample_rate >= {_WIDEBAND_FROM_HZ} AND bandwidth_hz IS NOT NULL"
_UPSAMPLED = f"{_WIDEBAND} AND bandwidth_hz <= {_TELEPHONE_BAND_UP_TO_HZ}"


@dataclass(frozen=True)
class Mix:
    """How many judged channels of one group went through each first codec."""

    name: str | None
    codecs: Counter[str]
    is_rest: bool = False  # all the groups that are too small to show


def report(results: str, page: str, *, join: str | None = None, by: Sequence[str] = (), folder_depth: int = 1) -> None:
    """Sums up the `results` of classify in one page. `by` names columns of theirs, or of the table `join`."""
    check_destination(page)
    _keep_results_readable(storage.absolute(results), storage.absolute(page))
    with archive.load(results, join, by) as (database, columns):
        totals = _totals(database)
        if not totals["channels"]:
            raise CodecDetectError(f"{results} holds no results.")
        shared = os.path.commonprefix([totals["first_path"], totals["last_path"]])  # noqa: RUF071 - keeps s3://
        root = shared[: shared.rfind("/") + 1]
        folder = f"regexp_extract(path[{len(root) + 1}:], '^(?:[^/]*/){{0,{int(folder_depth)}}}')"
        period, periods = _over_time(database)
        write_page(
            "report.html",
            page,
            results=storage.absolute(results),
            join=join and storage.absolute(join),
            root=root,
            totals=totals,
            models=_query(database, "SELECT model, count(*) AS channels FROM results GROUP BY 1 ORDER BY 2 DESC, 1"),
            codecs=_calls_by(database, "codec", _JUDGED),
            chains=_calls_by(database, "codec, chain", _JUDGED),
            rates=_calls_by(database, f"codec, {_RATE} AS kbps", _NAMED),
            folders=_mixes(database, folder, "results"),
            period=period,
            periods=periods,
            breakdowns={name: _mixes(database, alias, "channels") for name, alias in columns.items()},
            wideband=_wideband(database),
            telephone_band_hz=_TELEPHONE_BAND_UP_TO_HZ,
            hidden=_calls_by(database, "container_codec, codec", _HIDDEN),
            least_certain=_least_certain(database),
            errors=_errors(database),
            rows_shown=_ROWS_SHOWN,
        )


def _keep_results_readable(results: str, page: str) -> None:
    folder = storage.join(results, "")
    if page.startswith(folder) and not archive.is_hidden(page.removeprefix(folder)):
        raise CodecDetectError(
            f"pyarrow and Spark could no longer read {results} with a page in it. "
            "Put the page beside it, or start its name with _."
        )


def _query(database: Database, sql: str) -> list[Row]:
    return database.sql(sql).to_arrow_table().to_pylist()


def _totals(database: Database) -> Row:
    """A call counts once under a heading if any of its channels belongs there."""
    headings = {
        "judged": _JUDGED,
        "unknown": "codec = 'unknown'",
        "hidden": _HIDDEN,
        "errors": "status = 'error'",
        "damaged": "damaged",
    }
    flags = ", ".join(f"bool_or({condition}) AS {name}" for name, condition in headings.items())
    counts = ", ".join(f"count(*) FILTER ({name}) AS {name}" for name in headings)
    calls = f"SELECT max(duration_s) AS seconds, {flags} FROM results GROUP BY call"
    of_calls = (
        f"count(*) AS calls, sum(seconds) AS seconds, {counts}, count(*) FILTER (NOT judged AND NOT errors) silent"
    )
    of_channels = "count(*) AS channels, min(path) AS first_path, max(path) AS last_path"
    return _query(database, f"FROM (SELECT {of_calls} FROM ({calls})), (SELECT {of_channels} FROM results)")[0]


def _calls_by(database: Database, keys: str, condition: str) -> list[Row]:
    calls = f"SELECT DISTINCT call, duration_s, {keys} FROM results WHERE {condition}"
    groups = f"SELECT count(*) AS calls, sum(duration_s) AS seconds, * EXCLUDE (call, duration_s) FROM ({calls})"
    return _query(database, f"FROM ({groups} GROUP BY ALL) ORDER BY calls DESC, seconds DESC, COLUMNS(*)")


def _mixes(database: Database, group: str, table: str) -> list[Mix]:
    """The largest groups, then the rest as one."""
    rows = _query(
        database,
        f"""
        WITH counts AS (SELECT {group} AS name, codec, count(*) AS n FROM {table} WHERE {_JUDGED} GROUP BY ALL),
        largest AS (SELECT name, true AS shown FROM counts GROUP BY name ORDER BY sum(n) DESC, name LIMIT {_ROWS_SHOWN})
        SELECT largest.name, shown IS NULL AS is_rest, codec, sum(n)::BIGINT AS n
        FROM counts LEFT JOIN largest ON counts.name IS NOT DISTINCT FROM largest.name GROUP BY ALL
        """,
    )
    groups: dict[tuple[str | None, bool], Counter[str]] = defaultdict(Counter)
    for row in rows:
        groups[row["name"], row["is_rest"]][row["codec"]] = row["n"]
    mixes = (Mix(name, codecs, is_rest) for (name, is_rest), codecs in groups.items())
    return sorted(mixes, key=lambda mix: (mix.is_rest, -mix.codecs.total(), mix.name or ""))


def _over_time(database: Database) -> tuple[str, list[Mix]]:
    """The finest unit that fits the chart, and each period from the first to the last, empty ones too."""
    # A few files with a lost date must not squeeze all others into one bar: they join the first or last period.
    judged = f"FROM results WHERE {_JUDGED} AND isfinite(modified_at)"
    hours = database.sql(f"SELECT date_trunc('hour', modified_at), count(*) {judged} GROUP BY 1 ORDER BY 1").fetchall()
    if not hours:
        return "day", []
    strays = sum(count for _, count in hours) // 1000
    first, last = _past_strays(hours, strays), _past_strays(hours[::-1], strays)
    unit = next((unit for unit, (length, _) in _PERIODS.items() if (last - first) / length < _MOST_PERIODS), "year")
    moment = f"date_trunc('{unit}', least(greatest(modified_at, TIMESTAMP '{first}'), TIMESTAMP '{last}'))"
    starts = f"generate_series(date_trunc('{unit}', TIMESTAMP '{first}'), TIMESTAMP '{last}', INTERVAL 1 {unit})"
    periods: dict[datetime, Counter[str]] = {start: Counter() for (start,) in database.sql(f"FROM {starts}").fetchall()}
    for start, codec, count in database.sql(f"SELECT {moment}, codec, count(*) {judged} GROUP BY ALL").fetchall():
        periods[start][codec] = count
    return unit, [Mix(start.strftime(_PERIODS[unit][1]).lstrip("0"), periods[start]) for start in sorted(periods)]


def _past_strays(hours: list[tuple[datetime, int]], strays: int) -> datetime:
    for hour, count in hours:
        if (strays := strays - count) < 0:
            return hour
    return hours[-1][0]


def _wideband(database: Database) -> list[Row]:
    measures = f"count(*) AS channels, count(*) FILTER ({_UPSAMPLED}) AS narrow, sum(duration_s) AS seconds"
    measures += f", coalesce(sum(duration_s) FILTER ({_UPSAMPLED}), 0) AS narrow_seconds"
    return _query(database, f"SELECT sample_rate, {measures} FROM results WHERE {_WIDEBAND} GROUP BY 1 ORDER BY 1")


def _least_certain(database: Database) -> list[Row]:
    answers = f"SELECT path, channel, chain, confidence, duration_s FROM results WHERE {_JUDGED} AND codec <> 'unknown'"
    return _query(database, f"{answers} ORDER BY confidence, path, channel LIMIT {_ROWS_SHOWN}")


def _errors(database: Database) -> list[Row]:
    """Messages name their file, so the name is taken out to group them."""
    cause = "replace(replace(message, path || ': ', ''), path, 'the file')"
    measures = "count(DISTINCT call) AS calls, min(path) AS example"
    errors = f"SELECT error_kind, {cause} AS cause, {measures} FROM results WHERE status = 'error' GROUP BY ALL"
    return _query(database, f"{errors} ORDER BY calls DESC, cause LIMIT {_ROWS_SHOWN}")
