import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedfill import InputError
from fedfill.data.partition import partition
from fedfill.settings.federation import ClientSettings

LABELS = np.arange(1200) % 10
DOMAINS = np.repeat(["art", "photo", "sketch"], 400)


def deal(seed=0, **settings):
    return partition(LABELS, DOMAINS, ClientSettings(per_round=1, **settings), seed)


@given(
    st.sampled_from(["iid", "dirichlet", "classes", "natural"]),
    st.integers(15, 40),
    st.booleans(),
    st.integers(0, 99),
)
def test_every_image_goes_to_exactly_one_client(kind, count, within_domains, seed):
    shares = deal(seed, partition=kind, count=count, within_domains=within_domains, min_size=0)
    assert sorted(np.concatenate(list(shares.values()))) == list(range(len(LABELS)))
    assert len(shares) == (3 if kind == "natural" else count)
    if within_domains or kind == "natural":
        assert all(len(set(DOMAINS[rows])) <= 1 for rows in shares.values())


@pytest.mark.parametrize("each", [2, 3, 10])
def test_clients_hold_exactly_the_classes_asked_for(each):
    shares = deal(partition="classes", count=15, classes_each=each, within_domains=True)
    assert {len(set(LABELS[rows])) for rows in shares.values()} == {each}


def test_a_small_alpha_skews_and_a_large_one_does_not():
    def top_class_share(alpha):
        shares = deal(partition="dirichlet", count=10, alpha=alpha).values()
        return np.mean([np.bincount(LABELS[rows]).max() / len(rows) for rows in shares])

    assert top_class_share(0.05) > 0.5
    assert top_class_share(100) < 0.2


def test_the_seed_decides_the_split():
    first, again, other = (deal(seed)["client-00"].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_an_impossible_minimum_is_refused_with_the_numbers():
    settings = ClientSettings(count=10, min_size=5)
    with pytest.raises(InputError, match="20 images among 10 clients, 5 or more each"):
        partition(LABELS[:20], DOMAINS[:20], settings, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"count": 100, "alpha": 0.01, "min_size": 10}, "200 draws failed"),
        ({"partition": "classes", "count": 4}, "cannot share 10 classes"),
        ({"count": 2, "within_domains": True}, "each of the 3 domains"),
    ],
)
def test_splits_that_cannot_be_made_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        deal(**settings)
