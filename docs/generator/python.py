"""The page of the Python API, from the signatures and Google-style docstrings of the public modules."""

import textwrap
from collections.abc import Iterator

import griffe

from docs.generator.markdown import format_code_block, format_table, link_to_heading, wrap
from docs.generator.source import find_definition, get_docstring

_INTRODUCTION = """
# Python API

This page lists everything that a program may import. Anything under `nightfuse.internal` may change in any release.
[Run from Python](../guides/run-from-python.md) and [Serve results](../guides/serve.md) show the API at work, and the
[glossary](../glossary.md) explains the terms. The examples assume `import nightfuse`.
"""

_NAMES_BY_TOPIC = {
    "Publish and look after a table": ["nightfuse.Project"],
    "Look up rankings": ["nightfuse.open", "nightfuse.Reader", "nightfuse.langchain.NightfuseRetriever"],
    "Fuse and evaluate without a store": [
        "nightfuse.fuse",
        "nightfuse.spark.fuse",
        "nightfuse.evaluate",
        "nightfuse.tune",
    ],
    "Add nightfuse to Airflow": ["nightfuse_airflow.create_dags", "nightfuse_airflow.NightfuseTaskGroup"],
    "Run a night one stage at a time": ["nightfuse.night_run.NightRun", "nightfuse.night_run.send_start_failure_alert"],
    "Add your own check, reranker or sink": [
        "nightfuse.extensions.Check",
        "nightfuse.extensions.UnpublishedRelease",
        "nightfuse.extensions.CheckOutcome",
        "nightfuse.extensions.Reranker",
        "nightfuse.extensions.Sink",
        "nightfuse.extensions.FilteredRelease",
    ],
}

# A longer line would not fit the width of the site.
_MAX_SIGNATURE_LENGTH = 80

_PREFIX_BY_PARAMETER_KIND = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def render() -> Iterator[str]:
    """Yield the blocks of the page."""
    result_names = [f"nightfuse.results.{name}" for name in find_definition("nightfuse.results").exports or []]
    error_names = [error.path for error in find_definition("nightfuse.errors").classes.values() if not error.is_alias]
    names_by_topic = _NAMES_BY_TOPIC | {"Results": result_names, "Errors": error_names}

    yield _INTRODUCTION
    overview = [
        [link_to_heading(topic, topic), ", ".join(link_to_heading(f"`{_shorten(name)}`", name) for name in names)]
        for topic, names in names_by_topic.items()
    ]
    yield format_table(["Topic", "Names"], overview)
    for topic, names in names_by_topic.items():
        yield f"## {topic}"
        for name in names:
            definition = find_definition(name)
            yield f"### `{name}`"
            if isinstance(definition, griffe.Class):
                yield from _render_class(definition)
            elif isinstance(definition, griffe.Function):
                yield from _render_function(definition)


def _shorten(name: str) -> str:
    return name.removeprefix("nightfuse.").removeprefix("results.").removeprefix("errors.")


def _render_function(function: griffe.Function) -> Iterator[str]:
    yield format_code_block(
        "python", _format_signature(function.name, function.parameters, function.returns, "async" in function.labels)
    )
    yield from _render_docstring(function)


def _render_class(definition: griffe.Class) -> Iterator[str]:
    sections = _parse_docstring(definition)
    # Users call only those constructors whose arguments are documented.
    if any(isinstance(section, griffe.DocstringSectionParameters) for section in sections):
        constructor = _format_signature("__init__", definition.parameters, "None")
        yield format_code_block("python", f"class {definition.name}:\n{textwrap.indent(constructor, '    ')}")
    yield from _render_docstring(definition)
    for base in definition.resolved_bases:
        if base.module.path == "nightfuse.errors":
            yield f"This error is a kind of {link_to_heading(f'`{base.name}`', base.path)}."
    for name, member in definition.members.items():
        if isinstance(member, griffe.Function) and not name.startswith("_"):
            yield f"#### `{definition.name}.{name}`"
            yield from _render_function(member)


def _format_signature(name: str, parameters: griffe.Parameters, return_type: object, is_async: bool = False) -> str:
    keyword = "async def" if is_async else "def"
    parts: list[str] = []
    for parameter in parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is griffe.ParameterKind.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        prefix = _PREFIX_BY_PARAMETER_KIND.get(parameter.kind, "") if parameter.kind else ""
        default = "" if prefix or parameter.default is None else f" = {parameter.default}"
        parts.append(f"{prefix}{parameter.name}: {parameter.annotation}{default}")
    one_line = f"{keyword} {name}({', '.join(parts)}) -> {return_type}: ..."
    if len(one_line) <= _MAX_SIGNATURE_LENGTH:
        return one_line
    return "\n".join([f"{keyword} {name}(", *(f"    {part}," for part in parts), f") -> {return_type}: ..."])


def _parse_docstring(definition: griffe.Object) -> list[griffe.DocstringSection]:
    if definition.docstring is None:
        return []
    # With these options, a `Returns` section is one piece of prose, even if it has several lines or a colon.
    return griffe.parse_google(
        definition.docstring, returns_multiple_items=False, returns_named_value=False, warnings=False
    )


def _render_docstring(definition: griffe.Object) -> Iterator[str]:
    """Yield a docstring's sections in their order, with a class's attributes just before its examples."""
    examples = []
    for section in _parse_docstring(definition):
        match section:
            case griffe.DocstringSectionText():
                yield section.value
            case griffe.DocstringSectionParameters():
                yield format_table(["Argument", "Description"], [[f"`{a.name}`", a.description] for a in section.value])
            case griffe.DocstringSectionReturns() | griffe.DocstringSectionYields():
                yield wrap(f"**{section.kind.value.capitalize()}:** {section.value[0].description}")
            case griffe.DocstringSectionRaises():
                yield format_table(["Raises", "When"], [[f"`{e.annotation}`", e.description] for e in section.value])
            case griffe.DocstringSectionAdmonition() if section.title == "Example":
                examples.append(section.value.contents)
            case griffe.DocstringSectionAttributes():
                pass
            case _:
                raise ValueError(f"{definition.path} has a section that the reference cannot show: {section.kind}")
    if isinstance(definition, griffe.Class):
        yield _format_attributes(definition)
    for example in examples:
        for paragraph in example.split("\n\n"):
            if paragraph.startswith(">>>"):
                yield format_code_block("pycon", paragraph)
            elif paragraph.startswith("    "):
                yield format_code_block("python", textwrap.dedent(paragraph))
            else:
                yield wrap(paragraph)


def _format_attributes(definition: griffe.Class) -> str:
    """Return the table of a class's public fields and properties, or of an enum's members."""
    is_enum = any(str(base).endswith("Enum") for base in definition.bases)
    inherited_from = [base for base in reversed(definition.mro()) if base.module.path != "nightfuse.errors"]
    rows = {}
    for owner in [*inherited_from, definition]:
        descriptions = {
            attribute.name: attribute.description
            for section in _parse_docstring(owner)
            if isinstance(section, griffe.DocstringSectionAttributes)
            for attribute in section.value
        }
        for name, member in owner.members.items():
            if isinstance(member, griffe.Attribute) and (is_enum or _is_public_attribute(member)):
                # An attribute that the constructor sets has the type of its argument.
                type_or_value = member.value if is_enum else member.annotation or owner.parameters[name].annotation
                if isinstance(type_or_value, griffe.ExprSubscript) and str(type_or_value.left) == "Annotated":
                    type_or_value = next(iter(type_or_value.slice))  # The metadata is of no use to a reader.
                rows[name] = [f"`{name}`", f"`{type_or_value}`", descriptions.get(name) or get_docstring(member)]
    header = ["Member", "Value", "Description"] if is_enum else ["Attribute", "Type", "Description"]
    return format_table(header, rows.values())


def _is_public_attribute(attribute: griffe.Attribute) -> bool:
    """Return whether an attribute is a public field or property, as opposed to a constant of the class."""
    is_field = "instance-attribute" in attribute.labels
    is_constant = "class-attribute" in attribute.labels and attribute.annotation is None
    return not attribute.name.startswith("_") and not is_constant and (is_field or "property" in attribute.labels)
