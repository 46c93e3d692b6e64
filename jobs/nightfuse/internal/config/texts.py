"""The section `texts` of the config, which says where the questions and the corpus are and how they are read."""

from collections.abc import Callable
from datetime import date
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from nightfuse.internal.config.base import Settings, one_of
from nightfuse.internal.config.locations import Location, fill_in_night

TextKind = Literal["queries", "corpus"]
_ColumnName = Annotated[str, Field(min_length=1)]
_FORMATS = ("parquet", "feather", "orc", "jsonl", "json", "csv", "tsv", "msmarco", "lines")


class TextColumns(Settings):
    """Which column holds what. Give its name, a dotted path, or in a file without a header its position from 1."""

    id: _ColumnName | None = None
    """The column of the ids that the dumps use."""
    text: _ColumnName | None = None
    """The column of the texts."""
    title: _ColumnName | None = None
    """The column of the titles, which are put in front of the texts."""


class QuestionColumns(TextColumns):
    """Which column of the questions holds what. Give its name, a dotted path, or its position from 1."""

    scope: _ColumnName | None = None
    """The column of the scopes, such as tenants. A question with a scope is found only with that scope."""


class TextFiles(Settings):
    """Some files of texts, and how they are read."""

    kind: ClassVar[TextKind]

    path: Location
    """A file, a folder, a glob or a Delta table. It may contain `{night}`."""
    columns: TextColumns = TextColumns()
    """The columns, if they do not have the usual names."""
    format: Annotated[str, one_of("format", _FORMATS)] | None = None
    """`parquet`, `feather`, `orc`, `jsonl`, `json`, `csv`, `tsv`, `msmarco` (an id, a tab and a text on each line,
    without quoting) or `lines` (a question on each line). By default it is detected from the content."""

    @model_validator(mode="before")
    @classmethod
    def _accept_plain_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @model_serializer(mode="wrap")
    def _write_plain_path(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Write only the path if nothing else is set, so that earlier versions can read a run's record."""
        return self.path if self == self.at(self.path) else serialize(self)

    @classmethod
    def at(cls, path: str) -> Self:
        """Return the files at a path that is taken literally, to be read with the default settings."""
        return cls.model_construct(path=path)

    @property
    def read_settings(self) -> dict[str, Any]:
        """The settings besides `path` that differ from their defaults."""
        settings = {"columns": self.columns.model_dump(exclude_none=True), "format": self.format}
        return {name: value for name, value in settings.items() if value}

    def with_path(self, path: str) -> Self:
        """Return the same settings for another path."""
        return self.model_copy(update={"path": path})


class QuestionFiles(TextFiles):
    """The files of the questions. A plain path is short for `{path: ...}`."""

    kind: ClassVar[TextKind] = "queries"

    columns: QuestionColumns = QuestionColumns()
    """The columns, if they do not have the usual names."""


class CorpusFiles(TextFiles):
    """The files of the documents' texts. A plain path is short for `{path: ...}`."""

    kind: ClassVar[TextKind] = "corpus"

    metadata: tuple[_ColumnName, ...] = ()
    """Further columns to store with the texts and return with the hits, such as `[url, lang]`. A dotted path reaches
    into a nested column."""

    @property
    def read_settings(self) -> dict[str, Any]:
        """The settings besides `path` that differ from their defaults."""
        return super().read_settings | ({"metadata": list(self.metadata)} if self.metadata else {})


class Texts(Settings):
    """Where the texts are, and how they are read."""

    queries: QuestionFiles | None = None
    """The question of each query, as a path or as a section."""
    corpus: CorpusFiles | None = None
    """The text of each document, as a path or as a section."""

    @property
    def configured(self) -> list[TextFiles]:
        """The questions and then the corpus, leaving out what is not set."""
        return [files for files in (self.queries, self.corpus) if files]

    def with_paths(self, change_path: Callable[[str], str]) -> Self:
        """Return the same settings, with each path passed through a function."""
        changed: dict[str, TextFiles] = {
            files.kind: files.with_path(change_path(files.path)) for files in self.configured
        }
        return self.model_copy(update=changed)

    def for_night(self, night: date) -> Self:
        """Return the same settings with the night filled in."""
        return self.with_paths(lambda path: fill_in_night(path, night))
