"""The storage options for delta-rs, which keep unrelated environment variables from acting as its settings.

The module `delta` passes these options whenever it opens a table in an object store. delta-rs fills every option that
it is not given from the environment. For S3 it needs no prefix, so it would send an application's `TOKEN` as a session
token, and fail on `TIMEOUT=30`. The environment belongs to the host process and must not be changed. Instead, each such
variable is overruled by an explicit option.
"""

import os
import re

from nightfuse.errors import NightfuseError
from nightfuse.internal import clouds, files

# The value that each S3 option gets if a variable has its name. Options that have no effect here are left out.
_S3_DEFAULTS = {
    "allow_http": "false",
    "allow_invalid_certificates": "false",
    "checksum_algorithm": "sha256",
    "conditional_put": "etag",
    "connect_timeout": "5s",
    "copy_if_not_exists": "multipart",
    "default_content_type": "application/octet-stream",
    "disable_tagging": "false",
    "http1_only": "true",
    "http2_keep_alive_interval": "30s",
    "http2_keep_alive_timeout": "30s",
    "http2_keep_alive_while_idle": "false",
    "http2_max_frame_size": "16384",
    "http2_only": "false",
    "imdsv1_fallback": "false",
    "pool_idle_timeout": "90s",
    "pool_max_idle_per_host": "1000",
    "randomize_addresses": "true",
    "read_timeout": "30s",
    "request_payer": "false",
    "s3_express": "false",
    "timeout": "30s",
    "unsigned_payload": "false",
    "user_agent": "object_store",
    "virtual_hosted_style_request": "false",
}


def options_for(table: str) -> dict[str, str]:
    """Return the `storage_options` with which to open or create a Delta table.

    Args:
        table: The table's local path, or its address in an object store.

    Raises:
        NightfuseError: A variable is set that delta-rs would misread, and that no option can overrule.
    """
    if not files.is_remote(table):
        return {}
    options = clouds.resolve(table)[0].delta_options
    if table.startswith("s3://"):
        return _build_s3_overrides(options) | options
    if table.startswith("gs://"):
        return _build_google_overrides(options) | options
    # An Azure address has the form abfss://container@account.dfs.core.windows.net/path.
    account = re.split("[@.]", table)[1]
    return _build_azure_overrides(account) | options


def _find_variables(*names: str) -> list[str]:
    """Return the environment variables that have one of these lower-case names, in any case."""
    return [variable for variable in os.environ if variable.lower() in names]


def _refuse_variables(variables: list[str]) -> None:
    """Raise an error that names these variables, if there are any."""
    if variables:
        raise NightfuseError(
            f"The Delta library would take {' and '.join(variables)} in the environment for a setting of the object "
            "store, and no option can prevent that. Rename or unset each such variable in the process that runs "
            "nightfuse."
        )


def _build_s3_overrides(options: dict[str, str]) -> dict[str, str]:
    """Overrule each unprefixed variable with its `AWS_` counterpart, or else with the default."""
    overrides = {"skip_signature": "false"}
    for name, default in _S3_DEFAULTS.items():
        if _find_variables(name):
            overrides[name] = os.environ.get(f"AWS_{name.upper()}", default)
    if _find_variables("endpoint", "endpoint_url", "aws_endpoint"):
        overrides["endpoint"] = clouds.aws_endpoint(options["region"])
    if _find_variables("token", "session_token", "aws_token"):
        # delta-rs has no value for "no token". AWS profiles and roles ignore this option.
        overrides["token"] = os.environ.get("AWS_SESSION_TOKEN", "")
    if _find_variables("proxy_url"):
        # delta-rs has no value for "no proxy", so every host is excluded from a placeholder.
        overrides["proxy_url"] = os.environ.get("AWS_PROXY_URL", "http://127.0.0.1")
        every_host = "" if "AWS_PROXY_URL" in os.environ else "*,0.0.0.0/0,::/0"
        overrides["proxy_excludes"] = os.environ.get("AWS_PROXY_EXCLUDES", every_host)

    for name in ("access_key_id", "secret_access_key", "server_side_encryption"):
        if value := os.environ.get(f"AWS_{name.upper()}"):
            overrides[name] = value
    if "server_side_encryption" not in overrides:
        _refuse_variables(_find_variables("server_side_encryption"))
    key_ids = _find_variables("access_key_id")
    secrets = _find_variables("secret_access_key")
    if key_ids and secrets and "access_key_id" not in overrides | options:
        _refuse_variables(key_ids + secrets)
    return overrides


def _build_google_overrides(options: dict[str, str]) -> dict[str, str]:
    """Overrule the `GOOGLE_` variables that Arrow does not read, so that the log and the files use one account."""
    overrides = {"skip_signature": "false"}
    if "GOOGLE_BASE_URL" in os.environ:
        overrides["base_url"] = os.environ.get("STORAGE_EMULATOR_HOST") or "https://storage.googleapis.com"
    if "service_account_key" in options:
        # A key takes precedence over application credentials, but delta-rs fails if it also finds a key's path.
        _refuse_variables(_find_variables("google_service_account", "google_service_account_path"))
    elif credentials := os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
        overrides["application_credentials"] = credentials
    else:
        _refuse_variables(
            _find_variables("google_service_account", "google_service_account_path", "google_service_account_key")
        )
    return overrides


def _build_azure_overrides(account: str) -> dict[str, str]:
    """Overrule the `AZURE_` variables that Arrow does not read. `AZURE_ENDPOINT` often names a model's endpoint."""
    overrides = dict.fromkeys(["skip_signature", "use_emulator", "use_fabric_endpoint", "use_azure_cli"], "false")
    return overrides | {"endpoint": f"https://{account}.blob.core.windows.net"}
