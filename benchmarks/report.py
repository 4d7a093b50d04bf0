"""Times `codecdetect report` on made-up results, alone and joined with a table of as many calls.

python benchmarks/report.py [--rows 10000000] [--keep FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from codecdetect_core.labels import LABELS
from codecdetect_jobs.classify import Classifier, result_schema

# share, chain, bit rate, what the file is stored in, sample rate
HISTORIES = [
    (30, ["amr_nb", "g711"], 12.2, "g711", 8000),
    (8, ["amr_nb", "g711"], 5.9, "g711", 8000),
    (16, ["g711"], 64.0, "g711", 8000),
    (12, ["g729", "g711"], 8.0, "g711", 8000),
    (6, ["g729", "mp3"], 8.0, "mp3", 22050),
    (5, ["amr_nb"], 12.2, "pcm", 16000),
    (8, ["amr_wb"], 12.65, "pcm", 16000),
    (6, ["opus"], None, "pcm", 48000),
    (4, ["gsm_fr"], 13.0, "gsm_fr", 8000),
    (3, [], None, "pcm", 16000),
    (2, ["unknown", "gsm_fr"], None, "gsm_fr", 8000),
]
SITES = ["berlin", "lisbon", "nairobi", "osaka", "toronto"]
CARRIERS = ["Northwind Mobile", "Contoso Trunks", "Fabrikam Voice", "Tailspin Telecom"]


def made_up_part(rng, first_call, rows, progress):
    """Mono calls, which are the most work for each row. Later ones are more often wideband."""
    shares, chains, rates, containers, sample_rates = zip(*HISTORIES, strict=True)
    weights = np.array(shares) * np.where(np.array(sample_rates) > 8000, 0.4 + 1.6 * progress, 1)
    history = rng.choice(len(HISTORIES), rows, p=weights / weights.sum())
    failed = rng.random(rows) < 0.004
    judged = pa.array(history, mask=failed)
    names = pa.array(np.arange(first_call, first_call + rows) * 2654435761 % 10**12).cast(pa.string())
    sites = pa.array(SITES).take(np.minimum(rng.geometric(0.35, rows) - 1 + history % 2, len(SITES) - 1))
    paths = pc.binary_join_element_wise("s3://example-calls/", sites, "/inbound/call-", names, ".wav", "")
    moments = (1_767_225_600 + 3e7 * progress + rng.random(rows) * 1e6) * 1e6
    scores = pa.array(rng.random(rows * len(LABELS)).round(4))
    narrow = pa.array([chain[:1] not in ([], ["amr_wb"], ["opus"]) for chain in chains]).take(judged)
    columns = {
        "path": paths,
        "size_bytes": rng.integers(10**5, 10**7, rows),
        "modified_at": pa.array(moments.astype(np.int64), pa.timestamp("us", "UTC")),
        "channel": pa.array(np.zeros(rows, np.int32), mask=failed),
        "status": pc.if_else(failed, "error", "ok"),
        "codec": pa.array([(chain or ["pcm"])[0] for chain in chains]).take(judged),
        "bitrate_kbps": pa.array(rates).take(judged),
        "confidence": pa.array(1 - rng.random(rows) ** 8 / 2, mask=failed),
        "chain": pa.array(chains).take(judged),
        "scores": pa.MapArray.from_arrays(np.arange(rows + 1) * len(LABELS), pa.array(LABELS * rows), scores),
        "container_codec": pa.array(containers).take(judged),
        "sample_rate": pa.array(sample_rates).take(judged),
        "duration_s": pa.array(rng.exponential(180, rows) + 2, mask=failed),
        "bandwidth_hz": pc.if_else(narrow, rng.uniform(3400, 4000, rows), 7000.0),
        "damaged": rng.random(rows) < 0.001,
        "error_kind": pc.if_else(failed, "unreadable", None),
        "message": pc.if_else(failed, pc.binary_join_element_wise(paths, "the file is empty", ": "), None),
        "model": pa.repeat("made-up", rows),
    }
    schema = result_schema()
    results = pa.table({name: columns.get(name, pa.nulls(rows)) for name in schema.names}).cast(schema)
    carriers = pa.array(CARRIERS).take((history // 3 + (rng.random(rows) < 0.3)) % len(CARRIERS))
    return results, pa.table({"path": paths, "carrier": carriers})


def make_archive(folder, rows, part_rows=None):
    part_rows = part_rows or Classifier().shard_size
    rng = np.random.default_rng(0)
    (folder / "results").mkdir(parents=True)
    with pq.ParquetWriter(folder / "calls.parquet", pa.schema({"path": pa.string(), "carrier": pa.string()})) as calls:
        for first in range(0, rows, part_rows):
            results, carriers = made_up_part(rng, first, min(part_rows, rows - first), first / rows)
            pq.write_table(results, folder / "results" / f"part-{first:032x}.parquet", compression="zstd")
            calls.write_table(carriers)


def measure(label, *arguments):
    command = [sys.executable, "-c", "from codecdetect_jobs.cli import main; main()", *map(str, arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    elapsed_s, cpu_s = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{label}: {elapsed_s:.1f} s, {cpu_s:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB at most", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, help="make the results here, or use those that are here already")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "results").exists():
            make_archive(folder, options.rows)
        report = "report", folder / "results", "--output", folder / "report.html"
        measure("alone", *report)
        measure("joined", *report, "--join", folder / "calls.parquet")


if __name__ == "__main__":
    main()
