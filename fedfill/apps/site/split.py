"""A site's training, validation and test parts. No patient or picture is in two of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedfill.apps.site.policy import SplitPolicy
from fedfill.data.apart import Reserved
from fedfill.data.dataset import Samples
from fedfill.data.holdings import ClientData
from fedfill.data.patients import with_joined_groups
from fedfill.runs.sides import Sides


@dataclass(frozen=True)
class Split:
    data: ClientData[Samples]
    test: Samples | None  # None in a run that has trained on what would be in it

    @classmethod
    def of(cls, whole: Samples, folders: dict[str, str], shares: SplitPolicy) -> Self:
        """`folders` has, by an entry's name, the folder above its class."""
        grouped = [replace(e, group=folders.get(e.name, e.group)) for e in whole.entries]
        whole = _true_to_its_marks(replace(whole, entries=np.array(grouped, dtype=object)))
        tested, held = whole.marked("test"), whole.marked("validation")
        if not tested.any():
            # Not a simulation's "test", or the clients that `site-data` writes would have none.
            tested = whole.held_out(shares.test, "site test") & ~held
        held = (held | whole.held_out(shares.validation, "validation")) & ~tested
        whole = replace(whole, entries=np.array(with_joined_groups(whole.entries), dtype=object))
        # What two folders share is not scored, as an earlier round may have trained on it.
        train = whole[~(tested | held)]
        validation = whole[held & ~Reserved([train]).touches(whole)]
        test = whole[tested & ~Reserved([whole[~tested]]).touches(whole)]
        return cls(ClientData(train, validation), test)

    def true_to(self, sides: Sides) -> Self:
        """Without what a run has had on the other side, as before its patient was renamed."""
        data = ClientData(sides.trainable(self.data.train), sides.scorable(self.data.validation))
        return type(self)(data, self.test and sides.scorable(self.test))

    def scoring_on(self, least_count: float) -> Self:
        """With nothing in each held-back part that is smaller than that."""

        def enough(part: Samples) -> Samples:
            return part if len(part) >= least_count else part[np.arange(0)]

        data = ClientData(self.data.train, enough(self.data.validation))
        return type(self)(data, None if self.test is None else enough(self.test))


def _true_to_its_marks(whole: Samples) -> Samples:
    """Without the other rows of a patient or picture that the source itself holds out."""
    is_kept = np.zeros(len(whole), bool)
    for side in ("test", "validation"):
        is_kept |= (marked := whole.marked(side))
        rows = is_kept | ~Reserved([whole[marked]]).touches(whole)
        whole, is_kept = whole[rows], is_kept[rows]
    return whole
