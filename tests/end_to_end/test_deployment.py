import re
from pathlib import Path

import yaml

from nightfuse_airflow.installer import find_installed_tables
from tests.support.project import Project
from tests.support.wheel import install_wheel

ROOT = Path(__file__).parents[2]


def test_compose_has_health_checks_loopback_ports_and_no_known_secret():
    checked_secrets = set()
    for name, service in yaml.safe_load((ROOT / "docker-compose.yaml").read_text())["services"].items():
        assert ("healthcheck" in service) == ("build" not in service) == (name != "init")
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for variable, value in service.get("environment", {}).items():
            if value is not None and re.search("(PASSWORD|SECRET|KEY|TOKEN|_CONN)$", variable):
                assert re.search(r"\$\{\w+:\?", value), variable
                checked_secrets.add(variable)
    assert {"POSTGRES_PASSWORD", "ADMIN_PASSWORD", "SERVE_TOKEN"} <= checked_secrets


def test_the_wheel_installs_its_dags_into_an_airflow_and_overwrites_no_other_file(tmp_path):
    project, home = Project(tmp_path), tmp_path / "airflow"
    home.mkdir()
    (home / "airflow.cfg").write_text(f"[core]\ndags_folder = {tmp_path / 'their dags'}\n")
    arguments, wheel = ("airflow", "install", "--home", home), {"PYTHONPATH": str(install_wheel(tmp_path / "site"))}
    assert project.command(*arguments, **wheel).returncode == 0
    dag = tmp_path / "their dags/nightfuse_nightly.py"
    assert find_installed_tables(dag.parent) == {None: str(project.file)}
    dag.write_text("theirs")
    assert "left as it is" in project.command(*arguments, **wheel).stderr
    assert dag.read_text() == "theirs"
