"""The whole stack as processes, and the Compose file."""

import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path

from fedfill.apps.site.policy_file import read_policy, require_decisions
from fedfill.engine.transports.protocol import outside_services
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from infra import faults
from infra.keys import QUEUE, make_keys, make_passwords
from infra.stack import DEMO_PARAMS, DEMO_POLICY, Stack
from tests.helpers import THREE_CLASSES, call, program

INFRA = Path(__file__).parents[1] / "infra"


def test_a_run_is_intact_after_each_kind_of_part_was_killed(train, small, tmp_path):
    program("weed")
    short = [
        *small,
        *THREE_CLASSES,
        "rounds=3",
        "subflows=true",
        "tasks=auto",
        "threads=1",
        "clients.within_domains=false",
    ]
    short += [
        "clients.count=2",
        "clients.per_round=2",
        "clients.quorum=2",
        "clients.classes_each=2",
    ]
    train(tmp_path / "simulated", *short)
    stack = Stack(tmp_path, short, as_simulated=True)
    with stack.running():
        folder = faults.run_with_kills(stack, list(faults.plan(kills=5, rounds=3, seed=0)))
        assert faults.damage(folder, RunFolder(tmp_path / "simulated")) == []
        assert "A lock on S3 was taken over" in (tmp_path / "coordinator.log").read_text()
    assert not any(part.running() for part in (stack.s3, stack.prefect, stack.worker, *stack.sites))


def test_the_plan_of_kills_is_seeded_and_spares_no_kind():
    kills = list(faults.plan(20, 12, seed=3))
    assert kills == list(faults.plan(20, 12, seed=3)) != list(faults.plan(20, 12, seed=4))
    assert Counter(kill.kind for kill in kills) == dict.fromkeys(faults.KINDS, 4)


def test_compose_is_valid_and_has_no_password_of_its_own(tmp_path):
    infra = shutil.copytree(INFRA, tmp_path / "infra", ignore=shutil.ignore_patterns("secrets"))
    keys = make_keys(infra / "secrets", ["example"])
    passwords = make_passwords(infra / "secrets")
    compose = [program("docker-compose"), "--file", infra / "compose.yaml"]
    without = subprocess.run([*compose, "config"], capture_output=True, text=True)
    assert (without.returncode != 0, "infra.keys first" in without.stderr) == (True, True)

    with_passwords = [*compose, "--env-file", infra / "secrets/servers.env"]
    services = json.loads(call(*with_passwords, "config", "--format", "json"))["services"]
    assert set(services) == {"postgres", "prefect", "s3", "coordinator", "worker", "site"}
    knowing = {n for n, each in services.items() if passwords["PREFECT_PASSWORD"] in str(each)}
    assert knowing == {"prefect", "coordinator"}
    assert keys["site-example"].items() <= services["site"]["environment"].items()
    assert {p["host_ip"] for each in services.values() for p in each.get("ports", [])} == {
        "127.0.0.1"
    }
    ours = {name: each for name, each in services.items() if each["image"] == "fedfill"}
    assert [name for name in ours if "build" in ours[name]] == ["prefect"]
    assert {each["pull_policy"] for each in ours.values()} == {"build", "never"}
    assert resolve(file=infra / "params.yaml").generator.queue


def test_a_key_file_holds_the_stores_address_and_keeps_it(tmp_path):
    make_keys(tmp_path, ["a"], "https://s3.example.org")
    make_keys(tmp_path, ["b"])
    for party in ("site-a", "site-b", "worker"):
        assert (
            "AWS_ENDPOINT_URL=https://s3.example.org\n" in (tmp_path / f"{party}.env").read_text()
        )


def test_the_demos_policy_consents_to_what_the_demo_does_with_captions():
    policy = read_policy(DEMO_POLICY, [])
    require_decisions(policy)
    settings = resolve(["demo"], DEMO_PARAMS, [f"generator.queue=s3://{QUEUE}"])
    assert (settings.wants_captions, policy.captions.send) == (True, True)
    assert list(policy.captions.outside_services) == outside_services(settings)


def test_adding_a_site_keeps_the_other_keys(tmp_path):
    first = make_keys(tmp_path, ["a"])
    second = make_keys(tmp_path, ["b"])
    assert second.keys() - first.keys() == {"site-b"}
    assert first.items() <= second.items()
    assert len({each["AWS_SECRET_ACCESS_KEY"] for each in second.values()}) == 4


def test_a_key_file_may_be_edited_by_hand(tmp_path):
    keys, file = make_keys(tmp_path, ["anne"]), tmp_path / "site-anne.env"
    exported = [f"export {line}" for line in file.read_text().splitlines()]
    file.write_text("\r\n".join(["# for St. Anne", 'NOTE="two words"', *exported]))
    assert make_keys(tmp_path, ["bart"]).items() > keys.items()
    assert file.read_text().startswith('# for St. Anne\nNOTE="two words"\n')
    assert file.stat().st_mode & 0o077 == 0
