"""What `spark-submit` needs in order to start from this Python environment, activated or not."""

import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit
from zlib import crc32

from nightfuse.errors import NightfuseError, Remedy, TransientError
from nightfuse.internal.cache_folder import cache_folder

# Set in Python workers that run nothing but our tasks.
WORKER_VARIABLE = "NIGHTFUSE_WORKER"
_WITHOUT_SPARK = (" Or do without Spark and Java: ", Remedy("engine", "local"), ".")
_PREFERRED = {
    "spark.ui.showConsoleProgress": "false",
    f"spark.executorEnv.{WORKER_VARIABLE}": "1",
    # A task has one core.
    "spark.executorEnv.OMP_NUM_THREADS": "1",
    # A row is a whole block, so the default of 10,000 rows or 64 MiB would hold much of a bucket in the JVM.
    "spark.sql.execution.arrow.maxBytesPerBatch": "4m",
    # The partitions are chosen already, and planning again after each stage only takes time.
    "spark.sql.adaptive.enabled": "false",
}
_PREFERRED_HERE = {
    "spark.ui.enabled": "false",
    "spark.shuffle.compress": "false",
    # This JVM only passes notes. Generating, verifying or optimising its code, or collecting its garbage in parallel,
    # would take longer than running it.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.artifact.isolation.enabled": "false",
}
JAVA_OPTIONS = "spark.driver.defaultJavaOptions"
JAVA_OPTIONS_HERE = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:MetaspaceSize=256m -XX:+IgnoreUnrecognizedVMOptions "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
_DEPLOY_MODE, _REDACTION = "spark.submit.deployMode", "spark.redaction.regex"
# Spark's own pattern, which misses API_KEY, and every variable that is passed on, whatever its name.
_SECRETS = (
    r"(?i)secret|passw|passphrase|pwd|token|(access|api|account|private)[._-]?key|[._-](key|sas)([._-]|$)|credential"
    r"|signature|(executor|appMaster|driver)Env\."
)
_INSTALL_JAVA = (
    "Install it with `sudo apt-get install default-jre-headless`, `brew install openjdk@17` or "
    "`conda install -c conda-forge openjdk=17`, or point JAVA_HOME at it."
)


def is_on_this_machine(master: str) -> bool:
    return master.startswith("local")


def is_connect(master: str) -> bool:
    return master.startswith("sc://")


def find_spark_home() -> Path:
    spec = find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise NightfuseError("This needs Spark. Install nightfuse with the extra [spark].", *_WITHOUT_SPARK)
    with suppress(PackageNotFoundError):
        # Airflow's provider brings the client, which shares most of its files with pyspark.
        if (whole := version("pyspark")) != (client := version("pyspark-client")):
            raise NightfuseError(
                f"pyspark {whole} and pyspark-client {client} have overwritten each other's files. Install both at "
                f"one version: pip install --force-reinstall --no-deps pyspark=={whole} pyspark-client=={whole}"
            )
    return Path(os.environ.get("SPARK_HOME") or Path(spec.origin).parent)


def _defaults_text() -> str:
    path = Path(os.environ.get("SPARK_CONF_DIR") or find_spark_home() / "conf", "spark-defaults.conf")
    return path.read_text("utf-8") if path.is_file() else ""


def defaults() -> dict[str, str]:
    """The cluster's own settings."""
    return dict(re.findall(r"(?m)^[ \t]*([\w.]+)[ \t=:]+(.*)", _defaults_text()))


def _java_home() -> str | None:
    fetched = Path(sys.prefix).parent / ".java/lib/jvm"  # where `make` puts a Java that it had to fetch
    return str(fetched) if fetched.is_dir() else os.environ.get("JAVA_HOME")


def require_java() -> None:
    home = _java_home()
    java = shutil.which(f"{home}/bin/java" if home else "java")
    if java is None:
        raise NightfuseError(
            f"Spark needs Java 17 or later, and there is none in {home or 'PATH'}. {_INSTALL_JAVA}", *_WITHOUT_SPARK
        )
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    major = re.search(r'version "(?:1\.)?(\d+)', answer)
    if not major or int(major[1]) < 17:
        found = f"is version {major[1]}" if major else "does not run"
        raise NightfuseError(f"Spark needs Java 17 or later, but {java} {found}. {_INSTALL_JAVA}", *_WITHOUT_SPARK)


def build_environment(master: str) -> dict[str, str]:
    """The variables to add for `spark-submit`."""
    variables = {"SPARK_HOME": str(find_spark_home()), "PYSPARK_DRIVER_PYTHON": sys.executable}
    if is_connect(master):
        return {}
    require_java()
    if home := _java_home():
        variables["JAVA_HOME"] = home
    if is_on_this_machine(master):
        variables |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    elif master.startswith("spark://"):
        variables["PYSPARK_PYTHON"] = os.environ.get("PYSPARK_PYTHON", sys.executable)
    return variables


def require_reachable_master(master: str) -> None:
    """Spark would try for minutes to reach a master that is away."""
    kind, port = ("Connect server", 15002) if is_connect(master) else ("master", 7077)
    scheme, _, hosts = master.partition("/;")[0].partition("://")
    if scheme not in ("sc", "spark"):
        return
    for host in hosts.split(","):
        try:
            parts = urlsplit(f"//{host}")
            socket.create_connection((parts.hostname, parts.port or port), timeout=10).close()
            return
        except (OSError, ValueError) as error:
            failure = error
    raise TransientError(f"No Spark {kind} answers at {scheme}://{hosts}: {failure}. Start it, or mend `spark.master`.")


def describe_start_failure(master: str) -> str:
    """For a master that is known to listen."""
    if not master.startswith("spark://"):
        return f"Spark did not start on {master}. Check its settings."
    return (
        f"Spark did not start on {master}. A master takes no application from another version of Spark, so see that "
        f"it runs {version('pyspark')}, or install its version of pyspark. Otherwise check the settings."
    )


def require_client_mode(mode: str | None, where: str) -> None:
    if (mode or "client").strip().lower() != "client":
        raise NightfuseError(
            f"{where} asks for the deploy mode {mode!r}, which cannot work: the driver needs this machine's "
            "environment, and has to be stopped from here. Use `client`. The driver holds no rows."
        )


def class_archive() -> Path:
    """Spark's classes as Java has them in memory. Java passes over an archive that no longer fits it or Spark."""
    return cache_folder() / f"spark-{crc32(f'{find_spark_home()} {_java_home()}'.encode()):08x}.jsa"


def _preferred_here() -> dict[str, str]:
    archive = f' "-XX:SharedArchiveFile={class_archive()}" -XX:+VerifySharedSpaces' * os.path.isfile(class_archive())
    return _PREFERRED_HERE | {JAVA_OPTIONS: JAVA_OPTIONS_HERE + archive}


@contextmanager
def temporary_properties_file(master: str, conf: Mapping[str, str]) -> Iterator[str]:
    """Our preferences, overruled by the cluster's defaults, overruled by `conf`.

    They are in a file that only this user can read. As arguments, they would show in logs and in `ps`.
    """

    def escaped(text: str) -> str:
        return re.sub(r"[\\ :=#!]", r"\\\g<0>", text).replace("\n", "\\n").replace("\r", "\\r")

    def lines(settings: Mapping[str, str]) -> str:
        return "".join(f"{escaped(key)}={escaped(value)}\n" for key, value in settings.items())

    preferred = _PREFERRED | (_preferred_here() if is_on_this_machine(master) else {})
    require_client_mode(conf.get(_DEPLOY_MODE), "`spark.conf`")
    theirs = (defaults() | dict(conf)).get(_REDACTION, "").strip()
    forced = {_DEPLOY_MODE: "client", _REDACTION: "|".join(filter(None, [_SECRETS, theirs]))}
    with NamedTemporaryFile("w", encoding="utf-8", prefix="nightfuse-", suffix=".conf") as file:
        file.write(f"{lines(preferred)}{_defaults_text()}\n\n{lines(conf)}{lines(forced)}")
        file.flush()
        yield file.name
