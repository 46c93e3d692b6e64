"""The package's version, in a module of its own to avoid a circular import."""

__version__ = "0.3.0.dev0"
