import os
import shutil
import subprocess
import sys
from pathlib import Path

import nightfuse

HASH = """
import sys, numpy as np
from nightfuse.internal.compiled.id_operations import hash_ids
hash_ids(np.ones(9, np.uint8), np.array([0, 9], np.int32), 1, found := np.zeros(1, np.uint64))
print(found[0], "numba" in sys.modules)
"""


def python(code, **variables):
    done = subprocess.run([sys.executable, "-Bc", code], env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_a_loop_is_compiled_once_and_needs_no_folder_that_can_be_written(tmp_path):
    shutil.copytree(
        Path(nightfuse.__file__).parent, tmp_path / "nightfuse", ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "nightfuse/internal/compiled/__pycache__").touch()  # even root can write nothing below a file
    cache = {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    value, _ = first = python(HASH, **cache | {"XDG_CACHE_HOME": os.devnull})
    assert [first, python(HASH, **cache), python(HASH, **cache)] == [[value, "True"], [value, "True"], [value, "False"]]
    (kept,) = (tmp_path / "cache/nightfuse").iterdir()
    kept.write_bytes(kept.read_bytes()[:-1] + b"!")
    assert python(HASH, **cache) == [value, "True"]


def test_a_second_process_runs_every_loop_without_numba():
    code = (
        "import sys; from nightfuse.internal.engine import warm_up; warm_up.compile_loops(); "
        "print('numba' in sys.modules)"
    )
    assert [python(code), python(code)][1] == ["False"]


def test_reading_the_table_loads_no_compiler(project):
    project.fill()
    project.run()
    code = f"import sys, nightfuse; nightfuse.open({str(project.store)!r}).top_k('q1'); print(*sys.modules)"
    assert not {"numba", "llvmlite"} & set(python(code))
