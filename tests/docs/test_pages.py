"""Checks of the README, the changelog and every page of the manual."""

import shlex
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer.main
import yaml
from markdown_it import MarkdownIt
from mdit_py_plugins.anchors import anchors_plugin
from typer.core import TyperGroup, TyperOption

from nightfuse.cli import app
from nightfuse.internal.config import loading

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
MARKDOWN = MarkdownIt("commonmark").enable("table").use(anchors_plugin, max_level=6)

# A YAML block may show only some sections. These stand in for the required ones that it leaves out.
SMALLEST_CONFIG = {"store": "s", "models": {"a": {"path": "{night}"}}, "texts": {"queries": "q", "corpus": "c"}}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def parse(page):
    return MARKDOWN.parse(page.read_text(encoding="utf-8"))


def find_code_blocks(page, language):
    return [token.content for token in parse(page) if token.type == "fence" and token.info == language]


def find_links(page):
    inline_tokens = [child for token in parse(page) for child in token.children or []]
    return [
        token.attrs.get("href") or token.attrs["src"]
        for token in inline_tokens
        if token.tag in ("a", "img") and token.attrs
    ]


def link_resolves(page, link):
    address = urlsplit(link)
    if address.scheme:
        return True
    target = page.parent / unquote(address.path) if address.path else page
    if not target.is_file():
        return False
    anchors = (
        [token.attrs["id"] for token in parse(target) if token.type == "heading_open"] if address.fragment else [""]
    )
    return unquote(address.fragment) in anchors


def find_nightfuse_calls(script):
    """Yield the arguments of each call of `nightfuse` in a shell script, also inside a pipeline or `$(...)`."""
    for line in script.replace("\\\n", " ").splitlines():
        if "nightfuse " not in line:
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            if set(word) <= set("();<>|&") and word:
                commands.append([])
            elif commands[-1] or not ("=" in word or word in ("do", "then", "if", "time", "exec")):
                commands[-1].append(word)
        yield from (words[1:] for words in commands if words and Path(words[0]).name == "nightfuse")


def find_unknown_words(arguments):
    """Return the command or the options among a call's arguments that the command line does not have."""
    command = typer.main.get_command(app)
    arguments = list(arguments)
    while isinstance(command, TyperGroup) and arguments and not arguments[0].startswith("-"):
        name = arguments.pop(0)
        if name not in command.commands:
            return [name]
        command = command.commands[name]
    options = [parameter for parameter in command.params if isinstance(parameter, TyperOption)]
    known_names = {"--help"} | {name for option in options for name in option.opts + option.secondary_opts}
    used_names = [
        word.partition("=")[0] for word in arguments if word.startswith("-") and word.lstrip("-")[:1].isalpha()
    ]
    return [name for name in used_names if name not in known_names]


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in find_links(page) if not link_resolves(page, link)] == []


@each_page
def test_yaml_blocks_are_valid_settings(page, tmp_path):
    for block in find_code_blocks(page, "yaml"):
        (tmp_path / "nightfuse.yaml").write_text(yaml.safe_dump(SMALLEST_CONFIG | yaml.safe_load(block)))
        assert loading.load_config(tmp_path / "nightfuse.yaml").models


@each_page
def test_python_blocks_compile(page):
    for block in find_code_blocks(page, "python"):
        assert compile(block, page.name, "exec")


@each_page
def test_shell_blocks_use_real_commands_and_options(page):
    for block in find_code_blocks(page, "sh"):
        for arguments in find_nightfuse_calls(block):
            assert find_unknown_words(arguments) == [], f"nightfuse {shlex.join(arguments)}"


@pytest.mark.parametrize(
    ("script", "unknown_words"),
    [
        ("nightfuse run --night=2026-12-30 -c my.yaml  # not --this", []),
        ("nightfuse export | head --lines 3", []),
        ("nightfuse publish", ["publish"]),
        ("nightfuse airflow down", ["down"]),
        ("cd search && TOKEN=x .venv/bin/nightfuse serve \\\n  --prot 80 &", ["--prot"]),
        ("release=$(nightfuse status --yaml)", ["--yaml"]),
    ],
)
def test_a_wrong_command_or_option_is_noticed(script, unknown_words):
    (arguments,) = find_nightfuse_calls(script)
    assert find_unknown_words(arguments) == unknown_words


@pytest.mark.parametrize("link", ["missing.md", "#missing", "glossary.md#missing"])
def test_a_broken_link_is_noticed(link):
    assert not link_resolves(ROOT / "docs" / "index.md", link)


def test_the_front_page_links_to_every_page():
    front_page = ROOT / "docs" / "index.md"
    linked_pages = {(front_page.parent / link).resolve() for link in find_links(front_page)}
    assert [page for page in PAGES if page != front_page and page.resolve() not in linked_pages] == []
