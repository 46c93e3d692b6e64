"""Lets `python -m nightfuse` run the command line."""

from nightfuse.cli import main

main()
