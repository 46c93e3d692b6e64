"""A module for each task of the DAG, under the task's name. The DAG and the command line call the same functions."""
