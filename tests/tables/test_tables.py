import csv
import io
import os
import random
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_jobs.tables import iter_batches, iter_rows

CLEAN = 'path,codec,Carrier\na.wav,G.729,"Acme, Inc"\nsüd/b c.wav,,007\n'


def rows_of(folder, content, name="calls.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(iter_rows(folder / name))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\nPath;CODEC;Carrier\na.wav;G.729;Acme, Inc\nsüd/b c.wav;;007",
        'Calls of March\n\n"path"\t"codec"\t"Carrier"\t\n./a.wav\tG.729\tAcme, Inc\t\n\t\t\nsüd/b c.wav\t\t007\n',
        'path, codec, Carrier\n a.wav , G.729, "Acme, Inc"\npath, codec, Carrier\nsüd/b c.wav, , 007\n\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert rows_of(tmp_path, saved) == [
        {"path": f"{tmp_path}/a.wav", "codec": "G.729", "Carrier": "Acme, Inc"},
        {"path": f"{tmp_path}/süd/b c.wav", "codec": None, "Carrier": "007"},
    ]


def test_a_plain_list(tmp_path):
    rows = rows_of(tmp_path, '#1, 50%.wav\r\n\r\n"/calls/b.wav"\r\ns3a://calls/x//../c.wav\r\n', "calls.txt")
    assert [row["path"] for row in rows] == [f"{tmp_path}/#1, 50%.wav", "/calls/b.wav", "s3://calls/x//../c.wav"]


def test_names_as_other_systems_spell_them_lead_to_the_file(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "in/a.wav", "é.wav", os.fsdecode(b"caf\xe9.wav"):
        (tmp_path / name).touch()
    for listed in b"in\\a.wav\n", unicodedata.normalize("NFD", "é.wav\n"), "é.wav\n".encode() + b"caf\xe9.wav\n":
        rows = rows_of(tmp_path, listed, "calls.txt")
        assert rows
        assert all(storage.exists(row["path"]) for row in rows)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_a_long_list_in_another_script(tmp_path, encoding, shift):
    names = ["/" + "x" * (shift + 1)] + ["/通話の録音" * 5] * 3000
    assert [row["path"] for row in rows_of(tmp_path, "\n".join(names).encode(encoding), "calls.txt")] == names


def test_parquet_keeps_its_types(tmp_path):
    pq.write_table(pa.table({"PATH": ["a.wav", "/calls/b.wav"], "Trunk": [7, None]}), tmp_path / "calls")
    expected = {"path": [f"{tmp_path}/a.wav", "/calls/b.wav"], "Trunk": [7, None]}
    assert [batch.to_pydict() for batch in iter_batches(tmp_path / "calls")] == [expected]


def test_a_table_in_s3_starts_its_paths_there(s3_prefix):
    storage.write_bytes(f"{s3_prefix}/lists/calls.csv", b"path\n../a#1.wav\n")
    assert list(iter_rows(f"{s3_prefix}/lists/calls.csv")) == [{"path": f"{s3_prefix}/a#1.wav"}]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ("file,codec\na.wav,mp3\n", "column named path"),
        ("path,codec,Codec\na.wav,mp3,aac\n", "two columns named 'codec'"),
        ("path,carrier\na.wav,Acme, Inc\n", "line 2: it has more cells"),
        ("Title\npath,carrier\n,Acme\n", "line 3: it has no path"),
        ('path,carrier\na.wav,"Acme\nb.wav,Orange\n', "line 3: unexpected end"),
        (b"PK\3\4\0\0", "Save it as CSV"),
        (b"RIFF\0\0\0\0WAVE", "is a recording"),
        (b"PAR1 cut off", "not a readable Parquet"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, saved, message):
    with pytest.raises(CodecDetectError, match=message):
        rows_of(tmp_path, saved)


@pytest.mark.parametrize("seed", range(40))
def test_any_cells_survive_and_any_damage_is_explained(tmp_path, seed):
    rng = random.Random(seed)
    notes = ["x" + "".join(rng.choices(",;\t|\"'\n\r é語=", k=8)) + "x" for _ in range(5)]
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(",;\t|")).writerows([("note", "path"), *((note, "/a") for note in notes)])
    assert [row["note"] for row in rows_of(tmp_path, text.getvalue())] == notes

    damaged = bytearray(text.getvalue().encode())
    damaged[rng.randrange(len(damaged)) : rng.randrange(len(damaged))] = rng.randbytes(3)
    try:
        assert all(row["path"].encode().startswith(b"/") for row in rows_of(tmp_path, bytes(damaged)))
    except CodecDetectError as error:
        assert "calls.csv" in str(error)
