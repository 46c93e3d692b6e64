"""What `spark-submit` needs in order to start from this Python environment, activated or not."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile

from nightfuse.errors import NightfuseError

_INSTALL_JAVA = (
    "Install it with `sudo apt-get install default-jre-headless`, `brew install openjdk@17` or "
    "`conda install -c conda-forge openjdk=17`, or point JAVA_HOME at it."
)


def is_on_this_machine(master: str) -> bool:
    return master.startswith("local")


def spark_home() -> Path:
    spec = find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise NightfuseError("This needs Spark. Install nightfuse with the extra [spark], or [airflow], which has it.")
    return Path(os.environ.get("SPARK_HOME") or Path(spec.origin).parent)


def _java_home() -> str | None:
    fetched = Path(sys.prefix).parent / ".java/lib/jvm"  # where `make` puts a Java that it had to fetch
    return str(fetched) if fetched.is_dir() else os.environ.get("JAVA_HOME")


def require_java() -> None:
    home = _java_home()
    java = shutil.which(f"{home}/bin/java" if home else "java")
    if java is None:
        raise NightfuseError(f"Spark needs Java 17 or later, and there is none in {home or 'PATH'}. {_INSTALL_JAVA}")
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', answer)
    if not version or int(version[1]) < 17:
        found = f"is version {version[1]}" if version else "does not run"
        raise NightfuseError(f"Spark needs Java 17 or later, but {java} {found}. {_INSTALL_JAVA}")


def environment(master: str) -> dict[str, str]:
    """The variables to add for `spark-submit`."""
    variables = {"SPARK_HOME": str(spark_home()), "PYSPARK_DRIVER_PYTHON": sys.executable}
    require_java()
    if home := _java_home():
        variables["JAVA_HOME"] = home
    if is_on_this_machine(master):
        variables |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    elif master.startswith("spark://"):
        variables["PYSPARK_PYTHON"] = os.environ.get("PYSPARK_PYTHON", sys.executable)
    return variables


@contextmanager
def properties_file(conf: Mapping[str, str]) -> Iterator[str]:
    """Settings in a file that only this user can read. As arguments, they would show in logs and in `ps`."""

    def escaped(text: str) -> str:
        return re.sub(r"[\\ :=#!]", r"\\\g<0>", text).replace("\n", "\\n").replace("\r", "\\r")

    with NamedTemporaryFile("w", encoding="utf-8", prefix="nightfuse-", suffix=".conf") as file:
        file.writelines(f"{escaped(key)}={escaped(value)}\n" for key, value in conf.items())
        file.flush()
        yield file.name


def kill_children(pid: int) -> None:
    """End all that a process of ours has started: left alone, a killed JVM's Python driver would write on."""
    import psutil

    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts nothing new before it is killed too
        for process in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def kill_tree(pid: int) -> None:
    kill_children(pid)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
