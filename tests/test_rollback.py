"""A rollback trusts neither the addresses nor the files of the folder that it is given."""

import shutil

import pytest

from fedfill.runs.run_folder import RunFolder
from tests.helpers import snapshot
from tests.service import Service


@pytest.fixture(scope="module")
def colleagues(prefect_api, small, tmp_path_factory):
    """Two promoted stints, whose settings name a remote. Tests must not change it."""
    home = tmp_path_factory.mktemp("colleague")
    service = Service(home / "run", ["fedavg"], [*small, f"history.remote={home / 'remote'}"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedfill.apps.schedule.promotion.objection", lambda *_: None)
        assert [service.run().name for _ in range(2)] == ["Promoted"] * 2
    shutil.rmtree(home / "remote")
    return home / "run"


def test_a_rollback_does_not_push_where_the_folder_says(
    colleagues, copy_of, fedfill, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    status, output, errors = fedfill("rollback", run := copy_of(colleagues))
    assert (status, "Nothing was pushed" in output + errors) == (0, True)
    assert RunFolder(run).settings().history.remote == str(colleagues.parent / "remote")
    assert not (colleagues.parent / "remote").exists()


def test_a_rollback_pushes_where_ones_own_settings_say(
    colleagues, copy_of, fedfill, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    own = f"data: {{train: 'demo:digits'}}\nhistory: {{remote: '{tmp_path / 'mine'}'}}\n"
    (tmp_path / "params.yaml").write_text(own)
    assert fedfill("rollback", copy_of(colleagues))[0] == 0
    assert any((tmp_path / "mine").rglob("*.dir"))
    assert not (colleagues.parent / "remote").exists()


@pytest.mark.parametrize(
    "damaged", ["stints/0001/checkpoint.safetensors", "stints/0002/verdict.json"]
)
def test_nothing_is_built_on_a_damaged_file(colleagues, copy_of, fedfill, small, damaged):
    content = bytearray(((run := copy_of(colleagues)) / damaged).read_bytes())
    content[-20] ^= 1
    (run / damaged).write_bytes(content)
    before = snapshot(run / "stints") | snapshot(run / "promoted") | snapshot(run / "rounds")

    status, _, errors = fedfill("rollback", run)
    assert (status, damaged in errors) == (2, True)
    assert Service(run, ["fedavg"], small).run().is_failed()
    assert (
        snapshot(run / "stints") | snapshot(run / "promoted") | snapshot(run / "rounds") == before
    )


def test_the_model_that_stands_again_verifies(colleagues, copy_of, fedfill, digits_file):
    run = copy_of(colleagues)
    second = (run / "promoted/model.safetensors").read_bytes()
    assert fedfill("rollback", run)[0] == 0
    assert (run / "promoted/model.safetensors").read_bytes() != second
    assert fedfill("verify", run)[0] == fedfill("evaluate", run, digits_file)[0] == 0


def test_a_rollback_can_be_undone_and_made_again(colleagues, copy_of, fedfill):
    run = copy_of(colleagues)
    second = (standing := run / "promoted/model.safetensors").read_bytes()
    assert "No model is rolled back" in fedfill("rollback", run, "--undo")[2]
    assert "stint 2 stands" in fedfill("rollback", run, "--stint", 1)[2]
    for _ in range(2):
        assert "stint 1 stands again" in fedfill("rollback", run, "--stint", 2)[1]
        assert standing.read_bytes() != second
        assert "stint 2 stands again" in fedfill("rollback", run, "--undo", "--reason", "a slip")[1]
        assert standing.read_bytes() == second
    assert "Its rollback was undone. a slip" in fedfill("promotions", run)[1]
    assert fedfill("verify", run)[0] == 0
