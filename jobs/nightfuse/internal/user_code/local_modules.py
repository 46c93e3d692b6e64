"""Make the user's modules that lie beside the config importable, on this machine and on Spark's executors.

The config's folder may be a checkout that Airflow puts in another place for each task, and that an executor does not
have at all. Each process therefore takes the folder from the config that it has loaded, and an executor receives the
source files together with its task.
"""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock
from types import ModuleType

# The local engine's tasks import from several threads.
_lock = RLock()
# This holds the folder that was put on `sys.path` last. There is never more than one.
_added_folders: list[str] = []


def import_from(folder: str, module_name: str) -> ModuleType:
    """Import an installed module, or else the one in `folder`.

    The folder stays at the end of `sys.path`, so that the user's functions can import other modules from it later. It
    replaces the folder of any other project, whose modules may have the same names.
    """
    with _lock:
        if _added_folders != [folder]:
            _forget_added_folder()
        if folder not in sys.path:
            sys.path.append(folder)
            _added_folders[:] = [folder]
            invalidate_caches()
        return import_module(module_name)


def read_sources(folder: str, module_name: str) -> dict[str, bytes]:
    """Return the Python files in a folder that a module needs, by their relative paths. Nothing is imported.

    These are the module or its whole package, and likewise everything in the folder that their `import` statements
    name. The result is empty if the module is not in the folder.
    """
    sources = {}
    seen_names = set()
    pending_names = {module_name.partition(".")[0]}
    while pending_names:
        name = pending_names.pop()
        seen_names.add(name)
        for file in [*Path(folder).glob(f"{name}.py"), *Path(folder, name).rglob("*.py")]:
            source = file.read_bytes()
            sources[file.relative_to(folder).as_posix()] = source
            pending_names |= _find_imported_names(source) - seen_names
    return sources


@contextmanager
def temporary_folder_with(sources: Mapping[str, bytes]) -> Iterator[str]:
    """Write the result of `read_sources` to a temporary folder, and afterwards forget what was imported from there."""
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        for name, source in sources.items():
            file = Path(folder, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(source)
        try:
            yield folder
        finally:
            # Spark reuses its Python workers, and the next task may bring another version of the code.
            with _lock:
                _forget_added_folder()


def _find_imported_names(source: bytes) -> set[str]:
    """Return the top-level names in a file's absolute imports, including those inside functions."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return set()  # If the file is really needed, importing it reports the error.
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


def _forget_added_folder() -> None:
    """Undo `import_from`: remove its folder from `sys.path`, and the modules that came from there."""
    if not _added_folders:
        return
    folder = _added_folders.pop()
    names = list(sys.modules)
    local_names = {name for name in names if "." not in name and _lies_in(folder, name)}
    for name in names:
        if name.partition(".")[0] in local_names:
            del sys.modules[name]
    if folder in sys.path:
        sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)


def _lies_in(folder: str, name: str) -> bool:
    """Return whether an imported top-level module or package lies directly in a folder."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None:
        return False
    places = [spec.origin, *(spec.submodule_search_locations or [])]
    return str(Path(folder, f"{name}.py")) in places or str(Path(folder, name)) in places
