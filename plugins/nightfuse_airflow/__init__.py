"""The Airflow side of nightfuse: tasks, operators and a local launcher."""
