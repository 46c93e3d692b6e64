"""A module for each task of the DAG, under the task's name. The DAG and the command line call the same functions.

A stage's `plan` changes nothing, and returns a `Skip` or what is to be done. Its `work` then does that.
"""
