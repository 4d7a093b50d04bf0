"""A recipe: one TOML file that says everything about a model, checked when it is loaded."""

import difflib
import posixpath
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from charset_normalizer import from_bytes
from pydantic import BeforeValidator, Field, ValidationError, model_validator

from codecdetect_core import storage
from codecdetect_core.channel.condition import Condition
from codecdetect_core.errors import CodecDetectError
from codecdetect_core.features import FrontEnd
from codecdetect_core.features.detector import DetectorFrontEnd
from codecdetect_core.models.folder import Thresholds
from codecdetect_core.models.settings import Architecture, DetectorModel, Training
from codecdetect_core.settings import Settings
from codecdetect_jobs.search import Search

Split = Literal["train", "validation", "test", "held_out"]


class Corpus(Settings):
    """A folder, an S3 prefix or a manifest of speech, or a number of voices to synthesise."""

    path: str | None = None
    synthetic_speakers: int | None = Field(None, ge=3)
    synthetic_seconds: float = Field(20, gt=0, le=600)
    split: Annotated[Split, BeforeValidator(lambda name: str(name).lower())] | None = None
    include: tuple[str, ...] = ()
    held_out_speakers: float = Field(0.0, ge=0, lt=1)
    labelled: bool = False
    copies: float = Field(1.0, gt=0)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.synthetic_speakers is None):
            raise ValueError("give either `path` or `synthetic_speakers`")
        return self


class Recipe(Settings):
    """docs/training.md describes each key."""

    name: str = Field(pattern=r"^[\w.-]+$")
    credits: str = ""
    seed: int = Field(0, ge=0)
    clip_s: float = Field(3.0, ge=0.5, le=60)
    corpora: list[Corpus] = Field(min_length=1)
    noise: str | None = None
    conditions: list[Condition] = []  # noqa: RUF012
    features: FrontEnd = DetectorFrontEnd()
    model: Architecture = DetectorModel()
    training: Training = Training()
    thresholds: Thresholds = Thresholds()
    search: Search | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        names = Counter(condition.name for condition in self.conditions)
        if doubled := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two conditions are named {doubled[0]!r}")
        if absent := set(self.training.conditions) - set(names):
            raise ValueError(f"training.conditions names {min(absent)!r}, which is no condition")
        if not names and not all(corpus.labelled for corpus in self.corpora):
            raise ValueError("uncoded speech needs at least one [[conditions]] table")
        if (self.model.kind == "detector") != (self.features.kind == "detector"):
            raise ValueError('the model "detector" and the features "detector" only go with each other')
        if self.model.takes_moments != getattr(self.features, "moments", False):
            raise ValueError(
                f"the model {self.model.kind!r} needs features.moments = {str(self.model.takes_moments).lower()}"
            )
        if self.training.window_s and (self.model.takes_moments or self.training.window_s > self.clip_s):
            raise ValueError("training.window_s can't exceed clip_s, and moments always cover the whole clip")
        return self

    @property
    def window_s(self) -> float:
        """How much audio the model judges at a time."""
        return self.training.window_s or (min(0.64, self.clip_s) if self.model.kind == "detector" else self.clip_s)

    def changed(self, values: dict[str, Any]) -> "Recipe":
        """A copy with dotted keys such as `model.units` set, checked like any other."""
        return _checked(_with_values(self.model_dump(exclude_unset=True), values), f"the recipe {self.name}")


def _with_values(table: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    for dotted, value in values.items():
        *parents, key = (int(part) if part.isdigit() else part for part in dotted.split("."))
        inner: Any = table
        try:
            for parent in parents:
                inner = inner[parent] if isinstance(parent, int) else inner.setdefault(parent, {})
            inner[key] = value
        except (LookupError, TypeError, AttributeError):
            raise CodecDetectError(f"a recipe has no key {dotted}") from None
    return table


def _merged(old: Any, new: Any) -> Any:
    """Tables merge, unless they are of another kind. Lists and plain values replace."""
    if isinstance(old, dict) and isinstance(new, dict) and new.get("kind", old.get("kind")) == old.get("kind"):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


def _problem(detail: Any) -> str:
    place = ".".join(map(str, detail["loc"]))
    if detail["type"] == "string_pattern_mismatch":
        return f"{place}: use only letters, digits, dots, dashes and underscores"
    if detail["type"] != "extra_forbidden":
        return f"{place}: " * bool(place) + detail["msg"].removeprefix("Value error, ")
    schema = Recipe.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    close = difflib.get_close_matches(detail["loc"][-1].lower(), keys - {detail["loc"][-1]}, n=1)
    return f"{place}: no such key here" + (f"; did you mean {close[0]}?" if close else "")


def _checked(table: dict[str, Any], source: str) -> Recipe:
    for key in ("model", "features"):
        if isinstance(table.get(key), dict):
            table[key].setdefault("kind", "detector")
    common = table.pop("every_condition", {})
    if isinstance(table.get("conditions"), list):
        table["conditions"] = [_merged(common, condition) for condition in table["conditions"]]
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise CodecDetectError("\n  ".join([f"{source} can't be used:", *map(_problem, error.errors())])) from None


def path_keys(table: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each key of a recipe's table that holds a path, with the table that has it."""
    corpora = table["corpora"] if isinstance(table.get("corpora"), list) else []
    places = [(table, "noise"), (table, "extends"), (table.get("training"), "start_from")]
    for holder, key in places + [(corpus, "path") for corpus in corpora]:
        if isinstance(holder, dict) and isinstance(holder.get(key), str) and holder[key] not in ("", "shipped"):
            yield holder, key


def _resolve_paths(table: dict[str, Any], folder: str) -> dict[str, Any]:
    for holder, key in path_keys(table):
        path = holder[key]
        is_relative = not storage.is_s3(path) and not path.startswith(("/", "~"))
        holder[key] = storage.absolute(storage.join(folder, path) if is_relative else path)
    return table


def _read(uri: str, visited: tuple[str, ...] = ()) -> dict[str, Any]:
    """The file's table over that of the recipe which it `extends`, with paths made absolute."""
    if uri in visited:
        raise CodecDetectError(f"{uri} extends itself")
    try:
        table = tomllib.loads(str(from_bytes(storage.read_bytes(uri)).best() or ""))
    except tomllib.TOMLDecodeError as error:
        raise CodecDetectError(f"{uri} is not valid TOML: {error}") from None

    _resolve_paths(table, posixpath.dirname(uri))
    base = _read(str(table.pop("extends")), (*visited, uri)) if "extends" in table else {}
    return _merged(base, table)


def load_recipe(uri: str, values: dict[str, Any] | None = None) -> Recipe:
    """`values` set dotted keys, as `--set` does. Their paths count from the working directory."""
    return _checked(_resolve_paths(_with_values(_read(storage.absolute(uri)), values or {}), ""), uri)
