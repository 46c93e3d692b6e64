import os
import signal

from nightfuse.engine import fusion, sizing
from nightfuse.engine.sizing import MIB, offer_of, plan
from tests.support import oracle

GIB = 1024 * MIB


def test_memory_stays_flat_while_buckets_grow_with_the_night():
    plans = [plan(size * GIB, 0, offer_of("local[2]", {})) for size in (1, 8, 64)]
    assert [one.buckets for one in plans] == [16, 128, 1024]
    assert max(one.heap + 2 * one.python for one in plans) < 2500
    assert plans[0].conf["spark.driver.memory"] == "512m" and "spark.executor.memory" not in plans[0].conf


def test_an_executors_overhead_holds_all_its_python_workers():
    one = plan(GIB, 0, offer_of("yarn", {"spark.executor.cores": "4"}))
    assert one.conf["spark.executor.memoryOverhead"] == f"{384 + 4 * one.python}m"


def test_the_users_limits_shape_the_plan():
    conf = {"spark.executor.cores": "4", "spark.executor.memory": "2g", "spark.executor.memoryOverhead": "1g"}
    one = plan(GIB, 0, offer_of("yarn", conf))
    assert one.heap == 2048 and one.buckets > 16
    assert one.python * (4 // int(one.conf["spark.task.cpus"])) <= 1024 - 384


def test_the_manifest_has_planned_and_measured_memory(project):
    project.fill()
    project.run()
    for used in project.release().usage.values():
        assert used.peak_python > 0 and used.planned_python > 0 and (used.skew, used.spilled) == (1, 0)


def test_after_running_out_of_memory_the_retry_gets_more(project, monkeypatch):
    runs, real = project.fill(), fusion.Job.run

    def killed_while_too_coarse(job, context, voters):
        if job.buckets == 1:
            context.parallelize([0], 1).foreach(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        return real(job, context, voters)

    monkeypatch.setattr(fusion.Job, "run", killed_while_too_coarse)
    project.run()
    used = project.release().usage["fuse"]
    assert (used.buckets, used.planned_heap) == (2, 2 * sizing.LEAST_HEAP_MIB)
    assert project.published() == oracle.rrf(runs)
