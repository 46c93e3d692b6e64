# One image for Airflow and Spark, so that the driver and the executors have the same Python and the same package.
FROM apache/airflow:3.3.2-python3.12

USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

USER airflow
COPY --chown=airflow:root . /tmp/nightfuse
# The image's packages keep their versions, since upgrading one can break another that depends on it.
RUN pip list --format=freeze > /tmp/installed.txt \
    && pip install --no-cache-dir --constraint /tmp/installed.txt --constraint /tmp/nightfuse/constraints.txt \
        '/tmp/nightfuse[airflow,rag,postgres]' 'apache-airflow[postgres]' psycopg2-binary \
    && nightfuse warm --no-spark
