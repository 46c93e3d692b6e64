"""The page of settings. The types and defaults come from `Config`, and each description from under its field."""

from collections.abc import Iterator
from functools import partial

from docs.generator.json_schema import Schema, describe_default, describe_type, get_model_name, remove_null
from docs.generator.markdown import format_table, link_to_heading, wrap
from docs.generator.source import find_definition, get_docstring
from nightfuse.internal.config import extensions, texts
from nightfuse.internal.config import schema as config_schema
from nightfuse.internal.config.schema import Config

_INTRODUCTION = """
# Settings

This page lists every setting of the config file. The [glossary](../glossary.md) explains the terms. `nightfuse init`
writes a starter file, and a typical file looks like this:

```yaml
store: warehouse
schedule: {cron: "0 2 * * *", timezone: Europe/Paris}
models:
  bm25: {path: "dumps/bm25/{night}"}
  e5: {path: "dumps/e5/{night:%Y%m%d}/*.parquet", weight: 2}
fusion: {top_k: 50}
```

A command reads the file that `--config` names. Without that option, it reads the file that the environment variable
`NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`. Relative paths start from the file's folder. An unknown setting is
refused before any work starts.
"""

_NOTE_BY_SECTION = {
    "models.NAME.audit": "A limit that the model does not set comes from [`audit`](#audit).",
    "audit": "[Audit](audit.md) explains the checks, and what a figure's usual value is.",
}


def render() -> Iterator[str]:
    """Yield the blocks of the page."""
    schema = Config.model_json_schema()
    yield _INTRODUCTION
    yield from _render_section("", schema, schema["$defs"])


def _render_section(path: str, section: Schema, models: dict[str, Schema]) -> Iterator[str]:
    """Yield the section at a path such as `sinks.postgres`, followed by the sections inside it."""
    module = next(module for module in (extensions, texts, config_schema) if section["title"] in vars(module))
    definition = find_definition(f"{module.__name__}.{section['title']}")
    # A class's own settings, such as a model's `path`, matter more than those that it inherits.
    names = sorted(section["properties"], key=lambda name: name not in definition.members)
    subsections: dict[str, Schema] = {}

    def link_to_subsection(subsection_path: str, reference: Schema) -> str:
        subsections[subsection_path] = models[str(get_model_name(reference))]
        return link_to_heading("section", subsection_path)

    rows = []
    for name in names:
        field = remove_null(section["properties"][name])
        field_path = f"{path}.{name}" if path else name
        if "additionalProperties" in field:
            field_path += ".NAME"
        field_type = describe_type(field, partial(link_to_subsection, field_path))
        default = describe_default(section, name)
        if field_path in subsections and default.startswith("`") and not field_path.endswith(".NAME"):
            default = "the section's defaults"
        rows.append([f"`{name}`", field_type, default, get_docstring(definition.all_members[name])])

    yield f"## `{path}`" if path else "## Top level"
    yield wrap(f"{section['description']} {_NOTE_BY_SECTION.get(path, '')}")
    yield format_table(["Setting", "Type", "Default", "Description"], rows)
    for subsection_path, subsection in subsections.items():
        yield from _render_section(subsection_path, subsection, models)
