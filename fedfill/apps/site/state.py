"""What a site must never forget, in one place for each user and name, wherever it is started."""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import BaseModel

from fedfill.apps.site.policy import SecurePolicy, SplitPolicy
from fedfill.base.errors import InputError
from fedfill.base.site_states import states_folder
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.secure.partner import Member
from fedfill.secure.repeats import MOST_CONSENTS, EarlierSums, lock_of
from fedfill.settings.section import Fraction, Key
from fedfill.storage.store import Store

STATE_FILE = "site.json"
KEY_FILE = "identity.json"
BUDGET_FOLDER = "privacy"
SUMS_FOLDER = "sums"


class Remembered(BaseModel):
    format: Literal[1] = 1
    policy_file: str | None = None  # of the last start
    policy_assigned: bool = False  # whether that had any --set
    split: SplitPolicy | None = None  # from the first call on
    early_runs: dict[str, Fraction | None] = {}  # see `format_1`
    consent_changes: int = 0  # how often secure.repeats has changed, from false


class Identity(BaseModel):
    format: Literal[1] = 1
    secret: Key


class SiteState:
    def __init__(self, name: str) -> None:
        self.path = states_folder() / name
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self.path.chmod(0o700)
        self.folder = Store(self.path)
        self.budget = PrivacyBudget(self.folder / BUDGET_FOLDER)
        with needed_whole():
            self.budget.expenses()

    def remembered(self) -> Remembered:
        with needed_whole():
            known = self.folder.exists(STATE_FILE)
            return self.folder.load(STATE_FILE, Remembered) if known else Remembered()

    def remember(self, **changes: object) -> None:
        self.folder.save(STATE_FILE, self.remembered().model_copy(update=changes))
        self.folder.sync(STATE_FILE)

    def key(self) -> Ed25519PrivateKey:
        """By which its partners know it."""
        if not self.folder.exists(KEY_FILE):
            self.folder.save(KEY_FILE, Identity(secret=secrets.token_hex(32)))
            self.folder.sync(KEY_FILE)
        with needed_whole():
            secret = self.folder.load(KEY_FILE, Identity).secret
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(secret))

    def member(self, policy: SecurePolicy) -> Member:
        """A consent that is taken back gets a new lock, so the old one opens no later sum."""
        if (changes := self.remembered().consent_changes) % 2 != policy.repeats:
            self.remember(consent_changes=(changes := changes + 1))
        lock = None if policy.repeats else lock_of(self._consent(changes))
        earlier = EarlierSums(self.folder / SUMS_FOLDER)
        return Member(
            self.key(), policy.partners, policy.least_partners, policy.repeats, earlier, lock
        )

    def consents(self) -> list[str]:
        """While its policy allows repeated sums: what opens the locks from when it did not."""
        changes = self.remembered().consent_changes
        locked = range(0, changes, 2)[-MOST_CONSENTS:] if changes % 2 else ()
        return [self._consent(each) for each in locked]

    def _consent(self, changes: int) -> str:
        return hmac.digest(self.key().private_bytes_raw(), b"consent %d" % changes, "sha256").hex()

    def shares(self, wanted: SplitPolicy) -> SplitPolicy:
        """Those that the site has once used hold for good."""
        fixed = self.remembered().split
        if fixed and fixed.model_dump() != fixed.model_dump() | wanted.model_dump(
            exclude_unset=True
        ):
            raise InputError(
                f"This site has split its data with split.validation: {fixed.validation:g} and"
                f" split.test: {fixed.test:g}. Set them back, or leave them out.",
                detail="Other shares would put trained images among those that score a model, and"
                " the difference between two splits' counts would tell of the few that moved.",
            )
        return fixed or wanted


@contextmanager
def needed_whole() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        advice = "Restore it from a backup. Without it the site cannot know what it has given away."
        raise InputError(str(error), detail=advice) from None
