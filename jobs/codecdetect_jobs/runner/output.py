"""A runner's output folder. docs/cluster.md describes the layout.

Each part's footer records the inputs behind it, so one atomic write both publishes rows and marks them done.

There is no lock. The newest run owns the output: it writes its name into the state file, cancels the writes under way,
and only then looks at what is done. A write checks the owner after it has become cancellable. So an older run's write
either landed before the newer run looked, or never lands.
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import re
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from codecdetect_core import storage
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.storage import Entry, StorageError
from codecdetect_jobs.runner.step import Step
from codecdetect_jobs.runner.threads import threaded_map

if TYPE_CHECKING:
    import pyarrow as pa

FORMAT_VERSION = 1
STATE = "_codecdetect.json"
SUMMARY = "_summary.json"

_PART = re.compile(r"part-([0-9a-f]{12})-[0-9a-f]{12}-\d+\.parquet")
_RECORD_KEY = b"codecdetect.inputs"
_WRITE_ATTEMPTS = 3


def _name(entry: Entry) -> str:
    return entry.path.rpartition("/")[2]


def parts(output: storage.Uri) -> list[Entry]:
    """The finished Parquet parts of an output, in order of name."""
    folder = storage.absolute(output)
    found = (entry for entry in storage.walk(folder) if entry.path == storage.join(folder, _name(entry)))
    return sorted((entry for entry in found if _PART.fullmatch(_name(entry))), key=_name)


def _record(metadata: Any) -> dict[str, str]:
    return json.loads(zlib.decompress(base64.b64decode(metadata.metadata[_RECORD_KEY])))


def _as_json(value: dict[str, Any]) -> bytes:
    return json.dumps({"format_version": FORMAT_VERSION} | value, indent=2).encode() + b"\n"


@dataclass(frozen=True)
class Output:
    """One run's hold on an output. Picklable: executors write through it."""

    uri: str
    step: Step
    run: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    def _digest(self) -> str:
        columns = [[column.name, str(column.type)] for column in self.step.schema]
        identity = json.dumps([FORMAT_VERSION, self.step.name, self.step.identity, columns], sort_keys=True)
        return hashlib.sha256(identity.encode()).hexdigest()[:12]

    def part_names(self) -> Iterator[str]:
        prefix = f"part-{self._digest()}-{self.run}"
        return (f"{prefix}-{number:06}.parquet" for number in itertools.count())

    def _state(self) -> dict[str, Any]:
        try:
            return json.loads(storage.read_bytes(storage.join(self.uri, STATE)))
        except StorageError as error:
            if error.kind != "missing":
                raise
            return {}
        except ValueError:
            return {"damaged": True}  # the parts say all that matters, and the next claim writes it anew

    def check(self, *, overwrite: bool) -> list[Entry]:
        """The parts that are there, unless the place holds something that this run must not add to."""
        state = self._state()
        if state.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise CodecDetectError(f"{self.uri} was written by a newer codecdetect. Upgrade, or choose another output.")
        if not state:
            for entry in storage.walk(self.uri):
                name = entry.path.removeprefix(self.uri).lstrip("/")
                if not name.startswith(("_", ".")) and not _PART.fullmatch(name):
                    raise CodecDetectError(
                        f"{self.uri} already holds other files, such as {name}. Choose a new output."
                    )
        found = parts(self.uri)
        ours = f"part-{self._digest()}-"
        if not overwrite and not all(_name(part).startswith(ours) for part in found):
            raise CodecDetectError(
                f"{self.uri} was made with {self._difference(state)}. "
                "Choose another output, or pass --overwrite to replace all of it."
            )
        return found

    def _difference(self, state: dict[str, Any]) -> str:
        if state.get("step", self.step.name) != self.step.name:
            return f"another command ({state['step']})"
        theirs, ours = state.get("identity", {}), json.loads(json.dumps(self.step.identity))
        keys = [key for key in ours | theirs if ours.get(key) != theirs.get(key)] if theirs else []
        return f"other settings (they differ in {', '.join(keys)})" if keys else "other settings or columns"

    def claim(self, *, overwrite: bool) -> list[Entry]:
        """Take the output over from any other run, living or dead, and return the parts to build on."""
        state = {"step": self.step.name, "identity": self.step.identity, "run": self.run}
        storage.write_bytes(storage.join(self.uri, STATE), _as_json(state))
        storage.cancel_writes(self.uri)
        found = self.check(overwrite=overwrite)
        storage.delete(storage.join(self.uri, SUMMARY))
        if not overwrite:
            return found
        list(threaded_map(self.remove_part, map(_name, found)))
        return []

    def _check_owner(self) -> None:
        state = self._state()
        if not state:
            raise CodecDetectError(f"{self.uri} has been deleted, or is not shared with every machine of the cluster.")
        if state.get("run") != self.run:
            raise CodecDetectError(f"A newer run has taken over {self.uri}, so this one stops. Nothing is lost.")

    def _write(self, name: str, data: bytes) -> None:
        for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
            try:
                return storage.write_bytes(storage.join(self.uri, name), data, check=self._check_owner)
            except StorageError as error:  # cancelled by a run that lost the race to own the output, or cut off
                if not attempts_left or error.kind not in ("missing", "transient"):
                    raise

    def read_record(self, part: Entry) -> tuple[str, dict[str, str]]:
        """A part's name, and the version of each input behind it."""
        import pyarrow.parquet as pq

        try:
            with storage.open_read(part) as file:
                return _name(part), _record(pq.read_metadata(file))
        except StorageError as error:
            if error.kind != "missing":  # an older run had emptied it, and has now deleted it
                raise
            return _name(part), {}
        except (ValueError, KeyError, TypeError, OSError, zlib.error):
            raise CodecDetectError(f"{part.path} is damaged. Delete it, and its inputs will be done again.") from None

    def read_part(self, name: str) -> tuple[pa.Table, dict[str, str]]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            file = pq.ParquetFile(pa.BufferReader(storage.read_bytes(storage.join(self.uri, name))))
        except StorageError as error:
            if error.kind != "missing":  # an earlier attempt at the same task emptied it
                raise
            return self.step.schema.empty_table(), {}
        return file.read(use_threads=False).cast(self.step.schema), _record(file.metadata)

    def write_part(self, name: str, table: pa.Table, record: dict[str, str]) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        options = dict(self.step.write_options)
        row_group_size = options.pop("row_group_size", None)
        buffer = pa.BufferOutputStream()
        with pq.ParquetWriter(buffer, self.step.schema, **options) as writer:
            writer.write_table(table, row_group_size)
            writer.add_key_value_metadata({_RECORD_KEY: base64.b64encode(zlib.compress(json.dumps(record).encode()))})
        self._write(name, buffer.getvalue().to_pybytes())

    def remove_part(self, name: str) -> None:
        """A delete can't be cancelled, so the part is emptied first. No run builds on an empty part."""
        self.write_part(name, self.step.schema.empty_table(), {})
        storage.delete(storage.join(self.uri, name))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(SUMMARY, _as_json({"step": self.step.name, "run": self.run} | summary))
