"""Preparing to start Spark: checks of the installation, environment variables, and the file of settings.

Both ways of starting Spark use this module: `driver.Driver`, and the Airflow task that calls `spark-submit`. They work
whether or not this Python's virtual environment is activated. The checks turn failures that Spark would report late or
obscurely into a short message with advice.

The module imports neither PySpark nor Arrow, so it is cheap to import while Airflow parses a DAG.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, distributions, version
from importlib.util import find_spec
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import urlsplit
from zlib import crc32

from nightfuse.errors import NightfuseError, Remedy, TransientError
from nightfuse.internal.cache_folder import get_cache_folder
from nightfuse.internal.engine.spark import tuning

_MIN_JAVA_FOR_SPARK_4 = 17
# The Arrow library in Spark 3.5 cannot allocate memory on Java 21.
_JAVA_FOR_SPARK_3 = (8, 11, 17)
_DEFAULT_MASTER_PORT = 7077
_DEFAULT_CONNECT_PORT = 15002
_CONNECTION_TIMEOUT_SECONDS = 10

_DEPLOY_MODE_KEY = "spark.submit.deployMode"
_REDACTION_KEY = "spark.redaction.regex"
# Spark hides the settings that match this pattern in its UI and event log. Its default pattern misses names such as
# API_KEY. This one extends it, and also matches every environment variable that is passed on, whatever its name.
_SECRETS_PATTERN = (
    r"(?i)secret|passw|passphrase|pwd|token|(access|api|account|private)[._-]?key|[._-](key|sas)([._-]|$)|credential"
    r"|signature|(executor|appMaster|driver)Env\."
)

_INSTALL_JAVA_ADVICE = (
    "Install it with `sudo apt-get install default-jre-headless`, `brew install openjdk@17` or "
    "`conda install -c conda-forge openjdk=17`, or point JAVA_HOME at it."
)
_LOCAL_ENGINE_ADVICE = (" Or run without Spark and Java: ", Remedy("engine", "local"), ".")


def is_on_this_machine(master: str) -> bool:
    """Return whether a master URL runs all of Spark on this machine, as `local[*]` and `local-cluster[...]` do."""
    return master.startswith("local")


def is_connect(master: str) -> bool:
    """Return whether a master URL names a Spark Connect server, in which case no JVM runs on this machine."""
    return master.startswith("sc://")


def strip_connect_parameters(master: str) -> str:
    """Return a master URL that is safe to show. The parameters of a Spark Connect URL can hold a token.

    Example:
        >>> strip_connect_parameters("sc://spark.example:15002/;token=secret")
        'sc://spark.example:15002'
    """
    return master.partition("/;")[0]


def find_spark_home() -> Path:
    """Return the folder of the Spark installation: SPARK_HOME if it is set, and otherwise the `pyspark` package.

    Raises:
        NightfuseError: PySpark is not installed, or its files are mixed with those of another version.
    """
    spec = find_spec("pyspark")
    if spec is None or spec.origin is None:
        raise NightfuseError("This needs Spark. Install nightfuse with the extra [spark].", *_LOCAL_ENGINE_ADVICE)
    _require_matching_pyspark_packages()
    return Path(os.environ.get("SPARK_HOME") or Path(spec.origin).parent)


def _require_matching_pyspark_packages() -> None:
    """Refuse an installation where `pyspark` and `pyspark-client` have different versions.

    Airflow's Spark provider installs the client, which shares most of its files with the full package.
    """
    try:
        full_version = version("pyspark")
        client_version = version("pyspark-client")
    except PackageNotFoundError:
        return
    if full_version != client_version:
        raise NightfuseError(
            f"pyspark {full_version} and pyspark-client {client_version} have overwritten each other's files. "
            "Install both at one version: "
            f"pip install --force-reinstall --no-deps pyspark=={full_version} pyspark-client=={full_version}"
        )


def _is_spark_3_installed() -> bool:
    """Return whether the installed PySpark is version 3.5, and not 4 or later."""
    return any(package.version.startswith("3.") for package in distributions(name="pyspark"))


def require_java() -> None:
    """Raise a `NightfuseError` with installation advice unless there is a Java that suits the installed Spark."""
    requirement = "Spark 3.5 needs Java 8, 11 or 17" if _is_spark_3_installed() else "Spark needs Java 17 or later"
    java_home = _find_java_home()
    java = shutil.which(f"{java_home}/bin/java" if java_home else "java")
    if java is None:
        raise NightfuseError(
            f"{requirement}, and there is none in {java_home or 'PATH'}. {_INSTALL_JAVA_ADVICE}", *_LOCAL_ENGINE_ADVICE
        )
    version_output = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    # Java 8 calls itself version "1.8".
    major_version = re.search(r'version "(?:1\.)?(\d+)', version_output)
    if major_version and _suits_spark(int(major_version[1])):
        return
    problem = f"is version {major_version[1]}" if major_version else "does not run"
    raise NightfuseError(f"{requirement}, but {java} {problem}. {_INSTALL_JAVA_ADVICE}", *_LOCAL_ENGINE_ADVICE)


def _suits_spark(java_version: int) -> bool:
    if _is_spark_3_installed():
        return java_version in _JAVA_FOR_SPARK_3
    return java_version >= _MIN_JAVA_FOR_SPARK_4


def _find_java_home() -> str | None:
    """Return the Java that `make` installed next to the virtual environment if there is one, or else JAVA_HOME."""
    installed_by_make = Path(sys.prefix).parent / ".java/lib/jvm"
    if installed_by_make.is_dir():
        return str(installed_by_make)
    return os.environ.get("JAVA_HOME")


def build_environment(master: str) -> dict[str, str]:
    """Return the environment variables to add to a process that starts Spark on the given master.

    Raises:
        NightfuseError: PySpark is not usable, or the master needs Java and there is no suitable one.
    """
    spark_home = find_spark_home()
    if is_connect(master):
        return {}
    require_java()
    # Unless the virtual environment is activated, `spark-submit` finds neither Spark nor this Python by itself.
    variables = {"SPARK_HOME": str(spark_home), "PYSPARK_DRIVER_PYTHON": sys.executable}
    java_home = _find_java_home()
    if java_home:
        variables["JAVA_HOME"] = java_home
    if is_on_this_machine(master):
        # The workers would run the first Python on PATH, which may not have nightfuse.
        variables["PYSPARK_PYTHON"] = sys.executable
        # Spark's ports would be open to the network.
        variables["SPARK_LOCAL_IP"] = "127.0.0.1"
    elif master.startswith("spark://"):
        # Standalone workers are assumed to have Python at the same path, unless the user names another.
        variables["PYSPARK_PYTHON"] = os.environ.get("PYSPARK_PYTHON", sys.executable)
    return variables


def require_reachable_master(master: str) -> None:
    """Check that a standalone master or a Connect server accepts connections. Other kinds of master are not checked.

    Spark itself would keep trying for minutes. If the URL lists several standby masters, one of them is enough.

    Raises:
        TransientError: No host in the URL accepts a connection.
    """
    scheme, _, hosts = strip_connect_parameters(master).partition("://")
    if scheme not in ("sc", "spark"):
        return
    default_port = _DEFAULT_CONNECT_PORT if is_connect(master) else _DEFAULT_MASTER_PORT
    for host in hosts.split(","):
        try:
            url = urlsplit(f"//{host}")
            socket.create_connection((url.hostname, url.port or default_port), _CONNECTION_TIMEOUT_SECONDS).close()
            return
        except (OSError, ValueError) as error:
            last_error = error
    server = "Connect server" if is_connect(master) else "master"
    raise TransientError(
        f"No Spark {server} answers at {scheme}://{hosts}: {last_error}. Start it, or fix `spark.master`."
    )


def describe_start_failure(master: str) -> str:
    """Return the message for a Spark that did not start although `require_reachable_master` passed."""
    if not master.startswith("spark://"):
        return f"Spark did not start on {master}. Check its settings."
    return (
        f"Spark did not start on {master}. A master refuses applications from another version of Spark, so check that "
        f"it runs {version('pyspark')}, or install its version of pyspark. Otherwise check the settings."
    )


def require_client_mode(mode: str | None, where: str) -> None:
    """Raise a `NightfuseError` if a deploy mode other than `client` is requested.

    Args:
        mode: The requested deploy mode, or None if there is no request.
        where: The place that sets the mode. It is the subject of the error's first sentence.
    """
    if (mode or "client").strip().lower() != "client":
        raise NightfuseError(
            f"{where} asks for the deploy mode {mode!r}, which cannot work: the driver needs this machine's "
            "environment, and has to be stopped from here. Use `client`. The driver holds no rows."
        )


def locate_class_archive() -> Path:
    """Return the path for the archive of Spark's Java classes, which `nightfuse warm` writes to speed up starts.

    Each pair of a Spark folder and a Java folder has its own path. If either is upgraded in place, Java notices that
    the archive no longer fits and ignores it.
    """
    installation = f"{find_spark_home()} {_find_java_home()}"
    return get_cache_folder() / f"spark-{crc32(installation.encode()):08x}.jsa"


def read_spark_defaults() -> dict[str, str]:
    """Return the settings in the cluster's `spark-defaults.conf`, or none if there is no such file."""
    return dict(re.findall(r"(?m)^[ \t]*([\w.]+)[ \t=:]+(.*)", _read_spark_defaults_text()))


def _read_spark_defaults_text() -> str:
    conf_folder = os.environ.get("SPARK_CONF_DIR") or find_spark_home() / "conf"
    path = Path(conf_folder, "spark-defaults.conf")
    return path.read_text("utf-8") if path.is_file() else ""


@contextmanager
def temporary_properties_file(master: str, conf: Mapping[str, str]) -> Iterator[str]:
    """Write all of an application's Spark settings to a temporary file, for `spark-submit --properties-file`.

    Settings can hold secrets, which would show in logs and in `ps` if they were arguments. Only this user can read the
    file. A later line of it overrides an earlier one, and the order is:

    1. nightfuse's defaults, from `tuning`.
    2. The cluster's `spark-defaults.conf`, which Spark does not read when it is given another file.
    3. `conf`.
    4. The deploy mode and the redaction of secrets, which cannot be overridden.

    Args:
        master: Spark's master URL.
        conf: The settings from the sizing and from the config's `spark.conf`.

    Yields:
        The path of the file, which is deleted at the end of the `with` statement.

    Raises:
        NightfuseError: `conf` asks for a deploy mode other than `client`.
    """
    default_conf = dict(tuning.COMMON_CONF)
    if is_on_this_machine(master):
        default_conf |= tuning.build_local_conf(locate_class_archive())
        if tuning.OTHER_PYTHON_KEYS.isdisjoint(read_spark_defaults() | dict(conf)):
            default_conf |= tuning.OWN_PYTHON_CONF
    require_client_mode(conf.get(_DEPLOY_MODE_KEY), "`spark.conf`")
    forced_conf = {_DEPLOY_MODE_KEY: "client", _REDACTION_KEY: _build_redaction_pattern(conf)}
    with NamedTemporaryFile("w", encoding="utf-8", prefix="nightfuse-", suffix=".conf") as file:
        file.write(_format_properties(default_conf))
        # The blank line ends the cluster's last setting, even if that ends in a backslash.
        file.write(_read_spark_defaults_text() + "\n\n")
        file.write(_format_properties(conf))
        file.write(_format_properties(forced_conf))
        file.flush()
        yield file.name


def _build_redaction_pattern(conf: Mapping[str, str]) -> str:
    """Return a pattern that matches what nightfuse treats as secret, and also what the user or the cluster does."""
    user_pattern = (read_spark_defaults() | dict(conf)).get(_REDACTION_KEY, "").strip()
    return f"{_SECRETS_PATTERN}|{user_pattern}" if user_pattern else _SECRETS_PATTERN


def _format_properties(conf: Mapping[str, str]) -> str:
    """Return settings as the lines of a Java properties file."""
    return "".join(f"{_escape_property(key)}={_escape_property(value)}\n" for key, value in conf.items())


def _escape_property(text: str) -> str:
    """Escape the characters that have a special meaning in a Java properties file."""
    return re.sub(r"[\\ :=#!]", r"\\\g<0>", text).replace("\n", "\\n").replace("\r", "\\r")
