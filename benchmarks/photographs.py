"""How well the audit of real photographs finds wrong labels and strangers.

DATA has office-caltech/ and pacs/. Of the first, 5% get another label: any, or that of the most
similar class. Or else pictures of the second, whose classes are others, add 2%. Each site is also
audited alone.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import normalize

from fedfill.apps.photographs.album import Album
from fedfill.apps.photographs.choice import USUAL_PRESETS
from fedfill.apps.photographs.findings import Findings
from fedfill.data.likeness import neighbours
from fedfill.data.parquet import write_parquet
from fedfill.data.pixel_view import Rows
from fedfill.data.sources import list_entries
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill_cli.terminal import say, set_up, show_table

SEEDS = range(5)
WRONG_SHARE, LOOKED_AT, STRANGE_SHARE = 0.05, 0.1, 0.02
STRANGERS = 100
HOME = Path("runs/benchmarks")


def part_of(album: Album, rows: Rows) -> Album:
    entries, pixels = [album.entries[r] for r in rows], [album.pixels[r] for r in rows]
    labels, features = album.labels[rows], album.features[rows]
    return replace(album, entries=entries, pixels=pixels, labels=labels, features=features)


def flagged(findings: Findings, flag: str) -> NDArray[np.bool_]:
    return np.isin(range(len(findings.by_row)), [each.row for each in findings.having(flag)])


def most_similar(album: Album) -> Rows:
    """For each class, the one with the nearest centre."""
    centres = [album.features[album.labels == c].mean(axis=0) for c in range(len(album.classes))]
    return neighbours(normalize(centres), 1)[:, 0]


def wrong_labels(album: Album, random: np.random.Generator, similar: bool) -> dict[str, float]:
    classes, count = len(album.classes), len(album.labels)
    wrong = random.permutation(count) < round(WRONG_SHARE * count)
    any_other = (album.labels + random.integers(1, classes, count)) % classes
    others = most_similar(album)[album.labels] if similar else any_other
    labels = np.where(wrong, others, album.labels)
    findings = Findings.of(replace(album, labels=labels))
    unit, folds = normalize(album.features), KFold(5, shuffle=True, random_state=0)
    regression = LogisticRegression()
    chances = cross_val_predict(regression, unit, labels, cv=folds, method="predict_proba")
    orders = {
        "audit": np.array(list(findings.by_row)),
        "logistic regression": np.argsort(chances[np.arange(count), labels]),
        "10 neighbours": np.argsort((labels[neighbours(unit, 10)] == labels[:, None]).sum(axis=1)),
    }
    flags, looked_at = flagged(findings, "wrong_label"), round(LOOKED_AT * count)
    shares = {name: wrong[order[:looked_at]].sum() / wrong.sum() for name, order in orders.items()}
    shares["flag's recall"] = flags[wrong].mean()
    shares["flag's precision"] = wrong[flags].sum() / max(flags.sum(), 1)
    return {f"{'similar' if similar else 'any'} class: {name}": shares[name] for name in shares}


def outliers(album: Album, foreign: Album, random: np.random.Generator) -> dict[str, float]:
    own, added = len(album.labels), round(STRANGE_SHARE * len(album.labels))
    strangers = part_of(foreign, random.permutation(len(foreign.labels))[:added])
    joined = replace(
        album,
        entries=album.entries + strangers.entries,
        pixels=album.pixels + strangers.pixels,
        labels=np.append(album.labels, random.choice(album.labels, added)),
        features=np.concatenate([album.features, strangers.features]),
    )
    flags = flagged(Findings.of(joined), "outlier")
    return {"strangers flagged": flags[own:].mean(), "own flagged": flags[:own].mean()}


def album_of(train: Path, *others: str) -> Album:
    return Album.of_a_simulation(resolve(USUAL_PRESETS, None, [f"data.train={train}", *others]))


def main(data: Path) -> None:
    set_up()
    office = data / "office-caltech"
    whole = album_of(office / "train.parquet", f"data.test={office / 'test.parquet'}")
    others = list_entries(str(data / "pacs/test.parquet"), IMAGE)
    HOME.mkdir(parents=True, exist_ok=True)
    write_parquet(others[:: len(others) // STRANGERS], file := HOME / "strangers.parquet", IMAGE)
    foreign, sites = album_of(file), np.array([entry.domain for entry in whole.entries])
    say(f"As published: {Findings.of(whole).summary()}")
    albums = {site: part_of(whole, np.flatnonzero(sites == site)) for site in sorted(set(sites))}
    table = defaultdict[str, list[str]](list)
    for album in (albums := {"pooled": whole} | albums).values():
        randoms = map(np.random.default_rng, SEEDS)
        tries = [
            wrong_labels(album, r, False)
            | wrong_labels(album, r, True)
            | outliers(album, foreign, r)
            for r in randoms
        ]
        for name in tries[0]:
            shares = 100 * np.array([each[name] for each in tries])
            table[name].append(f"{shares.mean():.1f} ({shares.min():.1f} to {shares.max():.1f})")
    header = (f"{name} ({len(album.labels):,})" for name, album in albums.items())
    show_table(("percent", *header), ((name, *cells) for name, cells in table.items()))


if __name__ == "__main__":
    typer.run(main)
