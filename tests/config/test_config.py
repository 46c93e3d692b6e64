from datetime import date

import pytest

from nightfuse import NightfuseError
from nightfuse.internal.config import loading

MODELS = 'store: s\nmodels:\n  a: {path: "d/{night}"}\n'


def load(tmp_path, text):
    (tmp_path / "nightfuse.yaml").write_bytes(text.encode())
    return loading.load_config(tmp_path / "nightfuse.yaml")


def test_values_are_taken_as_typed_and_paths_start_from_the_file(tmp_path):
    text = '\ufeffstore: s\r\nfusion:\r\nmodels:\r\n  no: &m {path: "d/{night:%Y%m%d}", filler: 042}\r\n'
    text += "  5: {<<: *m, filler: null}"
    loaded = load(tmp_path, text)
    assert loaded.store == str(tmp_path / "s")
    assert {name: model.filler for name, model in loaded.models.items()} == {"no": "042", "5": None}
    assert loaded.models["5"].path_for(date(2026, 1, 2)) == str(tmp_path / "d/20260102")


def test_is_found_by_option_then_variable_then_folder(tmp_path, monkeypatch):
    for name in ("nightfuse.yaml", "variable.yaml", "option.yaml"):
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)
    assert loading.find_config().name == "nightfuse.yaml"
    monkeypatch.setenv("NIGHTFUSE_CONFIG", "variable.yaml")
    assert (loading.find_config().name, loading.find_config("option.yaml").name) == ("variable.yaml", "option.yaml")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "name: value"),
        ("store: s\n", "models: Field required"),
        (MODELS + "fusion: {topk: 5}", "Did you mean 'top_k'"),
        (MODELS + '  a: {path: "e/{night}"}', "line 4: 'a' is given twice"),
        (MODELS + "  b: {path: e/{night}}", "line 4.*quotes"),
        (MODELS + "  b: {path: e}", "must contain {night}"),
        (MODELS + '  b: {path: "e/{night:%Y%M%d}"}', "must contain {night}"),
        (MODELS + '  b: {path: "s/{night}"}', "inside the store"),
        (MODELS + '  b: {path: "hdfs://x/{night}"}', "not supported"),
        (MODELS + '  b: {path: "s3://key:hunter2@x/{night}"}', "environment variables"),
        (MODELS + '  fused: {path: "e/{night}"}', "not 'fused'"),
        (MODELS + '  ../b: {path: "e/{night}"}', "letters, digits"),
        (MODELS + '  b: {path: "e/{night}", weight: -1}', "models.b.weight"),
        (MODELS + '  b: {path: "e/{night}", weight: nan}', "models.b.weight"),
        (MODELS.replace('"}', '", weight: 0}'), "above 0"),
        (MODELS + "schedule: {timezone: Europe/Pariss}", "Europe/Paris'"),
        (MODELS + "schedule: {cron: nightly}", "five fields"),
        (MODELS + "spark: {conf: {password: [hunter2]}}", "spark.conf.password"),
        (MODELS + "spark:\n  conf: {password: hunter2: x}", "line 5"),
    ],
)
def test_a_wrong_config_is_named_without_its_secrets(text, words, tmp_path):
    with pytest.raises(NightfuseError, match=words) as refusal:
        load(tmp_path, text)
    assert "hunter2" not in str(refusal.value)
