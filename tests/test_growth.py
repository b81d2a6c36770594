"""A round's work grows with neither the rounds before it nor the square of its sites.

These count calls. `make bench` has the seconds.
"""

import threading
from collections import Counter

import pytest

from fedfill.base.cancellation import Cancellation
from fedfill.runs.history.git import Git
from fedfill.runs.history.repository import History
from fedfill.runs.retention import Retention
from fedfill.runs.run_folder import CHECKPOINT_FILE, RunFolder, round_file
from fedfill.storage.mailbox.peer import NoAnswerError, Outgoing, Peers
from fedfill.storage.mailbox.protocol import HEARTBEAT_FILE, PROTOCOL, VERSION, Heartbeat
from fedfill.storage.store import Store
from tests.helpers import git

REQUEST = Outgoing("a" * 16, 1, "train", {}, b"")


def test_a_late_round_asks_no_more_of_git_and_the_disk_than_an_early_one(
    train, tmp_path, monkeypatch
):
    calls, runs = Counter(), []

    def count(kind, name):
        real = getattr(kind, name)

        def counted(*arguments, **options):
            calls[runs[0].folder.rounds_done() if runs else 0, name] += 1
            return real(*arguments, **options)

        monkeypatch.setattr(kind, name, counted)

    for each in ((Git, "__call__"), (Git, "log"), (Store, "_do")):
        count(*each)
    monkeypatch.setattr("fedfill.engine.rounds.VERSION_SECONDS", 0)
    train(tmp_path, "rounds=16", "history.keep_checkpoints=2", recipe="fedavg", tamper=runs.append)

    def usual(name, rounds):
        """Where versions are made beside the next round, a call may count for either."""
        return sum(calls[number, name] for number in rounds) / len(rounds)

    early, late = range(3, 8), range(10, 15)
    assert usual("log", late) == 0  # it reads every commit
    for name in ("__call__", "_do"):
        assert 0 < usual(name, late) <= 1.1 * usual(name, early)
    history = History(RunFolder(tmp_path))
    assert [n for n, name in history.checkpoints().items() if name in history.objects] == [15, 16]
    git("tag", "--delete", "round-16", cwd=history.root)  # as a crash may leave it
    assert history.rounds() == 15


def test_a_checkpoint_that_was_spared_as_the_best_goes_when_another_is(tmp_path, monkeypatch):
    folder, retention, kept = RunFolder(tmp_path), Retention(), []
    for done, best in enumerate([1, 1, 1, 1, 5, 5], start=1):
        folder.write(round_file(done, CHECKPOINT_FILE), b"")
        monkeypatch.setattr(folder, "rounds_done", lambda done=done: done)
        retention.thin_folder(folder, best)
        kept.append([int(key.split("/")[1]) for key in sorted(folder.files("rounds"))])
    assert kept == [[1], [1, 2], [1, 3], [1, 4], [5], [5, 6]]


@pytest.fixture
def peers(tmp_path):
    beat = Heartbeat(version=VERSION, protocol=PROTOCOL, time=2e10)
    for number in range(200):
        (Store(tmp_path) / f"site-{number:03}").save(HEARTBEAT_FILE, beat)
    return Peers(Store(tmp_path), 600, 600)


def test_many_mailboxes_are_reached_at_once(peers, monkeypatch):
    real, ten, asked = Store._do, threading.Barrier(10, timeout=30), Counter()

    def only_in_tens(store, action, key, **options):
        if store.name.startswith("site-"):
            asked[store.name] += 1
            if action.__name__ != "size":  # the last ten might each wait at another step
                ten.wait()
        return real(store, action, key, **options)

    monkeypatch.setattr(Store, "_do", only_in_tens)
    assert list(peers.troubles().items()) == [(f"site-{n:03}", None) for n in range(200)]
    assert set(asked.values()) == {3}


def test_calls_that_are_given_up_leave_no_file_and_no_thread_waiting(peers):
    names = list(peers.troubles())
    before = sorted(peers.folder.files())
    with peers.calling(dict.fromkeys(names, REQUEST)) as pending:
        assert len(peers.folder.files()) == 3 * len(names)
    assert sorted(peers.folder.files()) == before
    with pytest.raises(NoAnswerError, match="no longer asked"):
        peers[names[0]].receive(pending[names[0]], 1000, Cancellation())
