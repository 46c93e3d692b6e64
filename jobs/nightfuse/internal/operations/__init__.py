"""The work behind `Project`'s methods and the other commands, with one module for each group of them.

These modules combine the lower packages. For example, `blocks` has the `takedowns` package change the Delta table and
then has `sinks` copy the change to other systems, such as PostgreSQL. They also define the result types that exist only
for the public API or the command line.

- `runs`, `sync`, `status`, `diff`, `quality`, `rollback`, `blocks`, `verify` and `adopt` serve `Project`.
- `check`, `judge`, `export`, `serve` and `demo` serve the commands of the same names.
- `evaluation_inputs` reads the arguments of `nightfuse.evaluate` and `nightfuse.tune`.
- `writers` turns rows into a file format with the help of `lines`, and `destinations` puts the result into a file or a
  pipe.
"""
