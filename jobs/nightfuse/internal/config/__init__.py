"""Every setting, validated in the same way for the config file, the command line and Python calls.

`schema` defines the config file as a whole. It draws on `ranking` for the settings that decide a ranking, on `audit`
for the limits of the checks, and on `endpoints` for models that embed, rerank or chat. All of these are frozen pydantic
models that derive from `base.Settings`. `loading` finds and reads the file, and `keywords` spells the same settings out
as keyword arguments.

The string under each field describes that setting to users: the reference in the manual is generated from it.

Airflow imports this package each time it parses the DAG, so nothing here may import Arrow, Delta or Spark.
"""
