"""Apart from the package's top, which imports the reader."""

__version__ = "0.2.0.dev0"
