"""Make the commands that a message suggests name the config, for `nightfuse status` and the pages."""

import re
import shlex

# These are the commands that messages suggest for a table. Others, such as `init`, read no config.
_COMMAND = re.compile(r"`(nightfuse (?:adopt|diff|evaluate|judge|releases|rollback|run|sync|vacuum|verify)\b[^`\n]*)`")


def add_config_option(message: str, config_file: str | None) -> str:
    """Add `-c` to each command that a message has in backticks. Without a file, the message stays as it is.

    Example:
        >>> add_config_option("Run `nightfuse verify --repair`.", "my shop.yaml")
        "Run `nightfuse verify --repair -c 'my shop.yaml'`."
    """
    if config_file is None:
        return message
    return _COMMAND.sub(lambda match: f"`{match[1]} -c {shlex.quote(config_file)}`", message)
