"""The work behind `Project`'s methods, with one module for each group of them.

These modules combine the lower packages. For example, `blocks` has the `takedowns` package change the table and then
has `sinks` catch up. They also define the result types that exist only for the public API.
"""
