"""The page of HTTP routes, from the server's OpenAPI document."""

from collections.abc import Iterator
from unittest.mock import Mock

from docs.generator.json_schema import Schema, describe_default, describe_type, get_model_name
from docs.generator.markdown import format_table, link_to_heading, wrap
from nightfuse.internal.server.app import create_app

_INTRODUCTION = """
# HTTP routes

`nightfuse serve` answers these routes. [Serve results](../guides/serve.md) shows how to start it and call it. A running
server also describes itself at `/docs`, and has its OpenAPI document at `/openapi.json`.

If the server has a token, send the header `Authorization: Bearer TOKEN`, or the status will be 401. Only `/health`,
`/docs` and `/openapi.json` need no token. A server without a token answers only requests that are addressed to
`localhost` or a loopback address, and gives the status 403 to any other.
"""


def render() -> Iterator[str]:
    """Yield the blocks of the page."""
    # No request is made, so the application needs no store behind it.
    document = create_app(Mock(), token=None).openapi()
    routes = {
        f"{method.upper()} {path}": route
        for path, route_by_method in document["paths"].items()
        for method, route in route_by_method.items()
    }
    objects = _Objects(document["components"]["schemas"])

    yield _INTRODUCTION
    overview = [[link_to_heading(f"`{name}`", name), route["summary"] + "."] for name, route in routes.items()]
    yield format_table(["Route", "Purpose"], overview)
    for name, route in routes.items():
        yield from _render_route(name, route, objects)
    yield from objects.render()


class _Objects:
    """The JSON objects that the page links to, which are described at its end."""

    def __init__(self, components: dict[str, Schema]) -> None:
        self._components = components
        self._linked: list[Schema] = []

    def link(self, schema: Schema) -> str:
        """Return a link to an object, and remember to describe it."""
        name = str(get_model_name(schema))
        definition = self._components.get(name, schema)
        if definition not in self._linked:
            self._linked.append(definition)
        return link_to_heading(name, name)

    def render(self) -> Iterator[str]:
        """Yield a section for each object."""
        yield "## Objects"
        # Describing an object appends the objects inside it to the list, so the loop reaches those too.
        for definition in self._linked:
            yield f"### {definition['title']}"
            yield wrap(definition["description"])
            rows = [
                [
                    f"`{name}`",
                    describe_type(field, self.link),
                    _describe_presence(definition, name),
                    field["description"],
                ]
                for name, field in definition["properties"].items()
            ]
            yield format_table(["Field", "Type", "Present", "Description"], rows)


def _describe_presence(definition: Schema, field: str) -> str:
    return "always" if field in definition["required"] else "optional"


def _render_route(name: str, route: Schema, objects: _Objects) -> Iterator[str]:
    yield f"## `{name}`"
    yield from map(wrap, route["description"].split("\n\n"))
    if "parameters" in route:
        properties = {parameter["name"]: parameter["schema"] for parameter in route["parameters"]}
        yield _format_request("Query parameter", {"properties": properties}, objects)
    if "requestBody" in route:
        yield _format_request("Field of the JSON body", _get_body_schema(route["requestBody"]), objects)
    replies = [
        [status, describe_type(_get_body_schema(reply), objects.link), _describe_reply(status, reply)]
        for status, reply in route["responses"].items()
    ]
    yield format_table(["Status", "Reply", "Meaning"], replies)


def _get_body_schema(message: Schema) -> Schema:
    (content,) = message["content"].values()
    return content["schema"]


def _describe_reply(status: str, reply: Schema) -> str:
    return "The request succeeded." if status == "200" else reply["description"]


def _format_request(title: str, request: Schema, objects: _Objects) -> str:
    rows = [
        [f"`{name}`", describe_type(field, objects.link), describe_default(request, name), field["description"]]
        for name, field in request["properties"].items()
    ]
    return format_table([title, "Type", "Default", "Description"], rows)
