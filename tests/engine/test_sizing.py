import signal
from functools import partial

import pytest

from nightfuse.errors import OutOfMemoryError
from nightfuse.internal.engine import sizing
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.engine.resources import MIB, detect_spark_resources
from nightfuse.internal.engine.sizing import Workload, plan_sizing
from tests.support import oracle

GIB = 1024 * MIB


def test_a_night_64_times_as_large_gets_more_buckets_and_under_twice_the_memory():
    plans = [plan_sizing(Workload(size * GIB), detect_spark_resources("local[2]", {})) for size in (1, 8, 64)]
    assert [one.buckets for one in plans] == [16, 128, 1024]
    totals = [one.heap + 2 * one.python for one in plans]
    assert totals[0] < 1500 and max(totals) < 2 * totals[0]
    assert plans[0].spark_conf["spark.driver.memory"] == "512m" and "spark.executor.memory" not in plans[0].spark_conf


def test_an_executor_is_sized_for_the_cores_that_the_cluster_or_the_config_gives(tmp_path, monkeypatch):
    (tmp_path / "spark-defaults.conf").write_text("# ours\nspark.executor.cores   4\nspark.executor.memory=30g\n")
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    for cores, conf in ((4, {}), (2, {"spark.executor.cores": "2"})):
        yarn, standalone = (
            plan_sizing(Workload(GIB), detect_spark_resources(master, conf))
            for master in ("yarn", "spark://master:7077")
        )
        assert (
            yarn.spark_conf["spark.executor.cores"] == str(cores)
            and yarn.spark_conf["spark.executor.memory"] == f"{yarn.heap}m"
        )
        assert yarn.spark_conf["spark.executor.memoryOverhead"] == f"{384 + cores * yarn.python}m"
        assert standalone.spark_conf["spark.executor.memory"] == f"{standalone.heap + cores * standalone.python}m"
        assert yarn.heap < 1024


def test_the_users_limits_shape_the_plan():
    conf = {"spark.executor.cores": "4", "spark.executor.memory": "2g", "spark.executor.memoryOverhead": "1g"}
    one = plan_sizing(Workload(GIB), detect_spark_resources("yarn", conf))
    assert one.heap == 2048 and one.buckets > 16
    assert one.python * (4 // int(one.spark_conf["spark.task.cpus"])) <= 1024 - 384


def test_the_manifest_has_memory_and_the_skew_of_the_fullest_bucket(on_each_engine, monkeypatch):
    project = on_each_engine
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    project.fill(queries=1)
    project.run()
    assert list(project.release().usage) == ["compact", "fuse"]
    for used in project.release().usage.values():
        assert used.peak_python > 50 and used.planned_python >= 330 and (used.buckets, used.skew) == (4, 4)


@pytest.mark.parametrize("on_each_engine", ["local", pytest.param("spark", marks=pytest.mark.slow)], indirect=True)
def test_after_running_out_of_memory_the_retry_gets_more(on_each_engine, monkeypatch):
    project = on_each_engine
    runs, real = project.fill(), fusion.fuse_buckets
    dies = partial(signal.raise_signal, signal.SIGKILL) if project.engine == "spark" else partial(bytearray, 1 << 60)

    def dies_while_too_coarse(engine, buckets, *release):
        if len(buckets) == 1:
            engine.map([dies])
        return real(engine, buckets, *release)

    monkeypatch.setattr(fusion, "fuse_buckets", dies_while_too_coarse)
    project.run()
    used = project.release().usage["fuse"]
    assert (used.buckets, used.planned_heap) == (2, 1024 if project.engine == "spark" else None)
    assert project.published() == oracle.rrf(runs)


def test_memory_is_doubled_twice_at_most(project, monkeypatch):
    project.fill()
    tried = []

    def never_enough(engine, buckets, *_):
        tried.append(len(buckets))
        engine.map([partial(bytearray, 1 << 60)])

    monkeypatch.setattr(fusion, "fuse_buckets", never_enough)
    with pytest.raises(OutOfMemoryError, match="fuse"):
        project.run()
    assert tried == [1, 2, 4]
