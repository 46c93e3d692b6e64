"""Follow the README and Getting started as a reader would, and compare the output with what the pages show."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDER_ON_PAGE = "/home/me/search"
SERVER_ON_PAGE = "127.0.0.1:8750"
FILE_BY_LANGUAGE = {"yaml": "nightfuse.yaml", "python": "lookup.py"}


@dataclass
class Block:
    language: str
    code: str
    shown_output: str = ""


def read_blocks(page, start, end):
    """Return the code blocks between two headings, each with the output that the page shows after it."""
    text = (ROOT / page).read_text()
    section = text[text.index(start) : text.index(end)]
    blocks = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE):
        if language == "text":
            blocks[-1].shown_output = code
        else:
            blocks.append(Block(language, code))
    return blocks


def mask_unstable_parts(output):
    output = re.sub(r"\b[0-9a-f]{16}(-[0-9a-f]{8})?\b", "RELEASE", output)
    output = re.sub(r"127\.0\.0\.1:\d+", "ADDRESS", output)
    # The night that the reader publishes by hand is fixed. Any other date is the day on which they follow the page.
    return re.sub(r"(?!2026-12-30)\d{4}-\d\d-\d\d", "TODAY", output)


def assert_output_matches(block, output):
    """Compare a block's output with the page's, in which a line of three dots stands for lines that are left out."""
    parts = mask_unstable_parts(block.shown_output).split("...\n")
    pattern = r"(?:.*\n)*".join(re.escape(part) for part in parts)
    message = f"The commands\n{block.code}\nprinted\n{output}\nbut the page shows\n{block.shown_output}"
    assert re.fullmatch(pattern, mask_unstable_parts(output)), message


class Terminal:
    """A shell in an empty folder, with the tests' virtual environment activated."""

    def __init__(self, folder):
        self.folder = folder
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "no_proxy": "127.0.0.1"}
        environment.pop("NIGHTFUSE_CONFIG", None)
        self.options = {
            "cwd": folder,
            "env": environment,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
            "text": True,
        }

    def run(self, commands):
        result = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", commands], timeout=120, **self.options)
        assert result.returncode == 0, f"{commands}\n{result.stdout}"
        return result.stdout.replace(str(self.folder), FOLDER_ON_PAGE)

    @contextmanager
    def start_server(self, command):
        """Start the server on a free port, and yield what it has printed by the time it listens."""
        with subprocess.Popen([*shlex.split(command), "--port", "0"], **self.options) as server:
            try:
                output = ""
                while "listening" not in output:
                    line = server.stdout.readline()
                    assert line, output
                    output += line
                yield output
            finally:
                server.terminate()


def test_the_readme_example_prints_what_the_page_shows(tmp_path):
    [example] = read_blocks("README.md", "## A small example", "## Speed and quality")

    assert_output_matches(example, Terminal(tmp_path).run(example.code))


@pytest.mark.skipif(not shutil.which("curl"), reason="the page calls the server with curl, which is not installed")
def test_every_step_of_getting_started_prints_what_the_page_shows(tmp_path):
    blocks = read_blocks("docs/getting-started.md", "## 2. ", "## Next steps")
    terminal = Terminal(tmp_path)
    address = None

    with ExitStack() as servers:
        for block in blocks:
            if block.language in FILE_BY_LANGUAGE:
                (tmp_path / FILE_BY_LANGUAGE[block.language]).write_text(block.code)
            elif block.code == "nightfuse airflow up\n":
                # Airflow takes too long to start, so the command line publishes the night that the DAG would.
                newest_night = max(folder.name for folder in (tmp_path / "dumps" / "bm25").iterdir())
                terminal.run(f"nightfuse run --night {newest_night}")
            elif block.code == "nightfuse serve\n":
                output = servers.enter_context(terminal.start_server(block.code))
                assert_output_matches(block, output)
                address = re.search(r"127\.0\.0\.1:\d+", output)[0]
            elif SERVER_ON_PAGE in block.code:
                assert address, "The page calls the server before it starts one."
                assert_output_matches(block, terminal.run(block.code.replace(SERVER_ON_PAGE, address)))
            else:
                assert_output_matches(block, terminal.run(block.code))

    assert address, "The page does not get as far as starting the server."
