"""Cached machine code is reused only for the same imported code, argument types and compiler."""

import pytest

from tests.compiled.test_machine_code import python

SOURCES = {
    "example_settings.py": "OFFSET = 100\n",
    "example_helpers.py": """
from nightfuse.internal.compiled import compiled_helper

FACTOR = 10

@compiled_helper
def scale(value, extra=0):
    return value * FACTOR + extra
""",
    "example_types.py": "from nightfuse.internal.compiled import UInt8Array as Values\n",
    "example_loop.py": """
import example_settings
from example_helpers import scale
from example_types import Values
from nightfuse.internal.compiled import compiled_loop

@compiled_loop
def compute(values: Values) -> int:
    return scale(values[1]) + example_settings.OFFSET + 1
""",
}
IMPORT = "import sys, typing, numpy, example_loop, example_types\n"
CALL = """
values = numpy.array([1, 2], typing.get_args(example_types.Values)[1])
print(example_loop.compute(values), "numba" in sys.modules)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Return a function that runs the example in a new process, with a cache of its own."""
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    monkeypatch.chdir(tmp_path)
    private_cache = f"""
from nightfuse.internal.compiled import machine_code
machine_code.__file__ = {str(tmp_path / "machine_code.py")!r}
"""

    def run_example(before_call=""):
        return python(private_cache + IMPORT + before_call + CALL, XDG_CACHE_HOME=str(tmp_path / "cache"))

    return run_example


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_process_that_outlives_an_upgrade_does_not_cache_its_old_code_for_the_new(run):
    upgraded = SOURCES["example_loop.py"].replace("+ 1", "+ 2")
    assert run(f"import pathlib; pathlib.Path('example_loop.py').write_text({upgraded!r})") == ["121", "True"]
    assert run() == ["122", "True"]
    assert run() == ["122", "False"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("example_helpers.py", "value * FACTOR", "value + FACTOR", "113"),
        ("example_helpers.py", "FACTOR = 10", "FACTOR = 20", "141"),
        ("example_helpers.py", "extra=0", "extra=5", "126"),
        ("example_settings.py", "100", "200", "221"),
        ("example_types.py", "UInt8Array", "Int64Array", "121"),
    ],
    ids=["helper", "constant", "default", "module attribute", "argument type"],
)
def test_a_change_to_anything_that_a_loop_uses_compiles_it_again(run, tmp_path, file, old, new, expected):
    assert run() == ["121", "True"]
    edit(tmp_path / file, old, new)
    assert run() == [expected, "True"]


def test_another_llvmlite_compiles_again(run):
    assert run() == ["121", "True"]
    assert run("import llvmlite; llvmlite.__version__ += '.post1'") == ["121", "True"]


def test_another_numba_compiles_again_and_only_the_installed_one_fills_the_cache(run, tmp_path):
    assert run() == ["121", "True"]
    # The working folder comes first on the path, so this version counts as installed while the real one is imported.
    metadata = tmp_path / "numba-99.0.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text("Name: numba\nVersion: 99.0\n")
    assert run() == ["121", "True"]
    assert len(list(tmp_path.glob("__pycache__/*.o"))) == 1
