"""What a check finds. No check can stop the others, by failing or by hanging."""

import threading
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass
from typing import Literal

from fedfill.base.errors import InputError

# `note` is for what does not stop a run, but is unlikely to be meant.
Verdict = Literal["works", "note", "fails", "skipped"]

REINSTALL = "Install fedfill again, into a new environment."


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Check:
    subject: str
    attempt: Callable[[], Finding]
    advice: str = REINSTALL  # for a failure that brings none of its own
    seconds: float | None = None  # that another machine has to answer

    def run(self) -> Finding:
        if self.seconds is None:
            return self._caught()
        found: list[Finding] = []
        # Clients that are set to sit out an outage cannot be stopped, only left behind.
        trying = threading.Thread(
            target=copy_context().run, args=[lambda: found.append(self._caught())], daemon=True
        )
        trying.start()
        trying.join(self.seconds)
        late = Finding("fails", f"No answer in {self.seconds:g} s. {self.advice}")
        return found[0] if found else late

    def _caught(self) -> Finding:
        try:
            return self.attempt()
        except InputError as error:
            return Finding("fails", str(error), error.detail)
        except ImportError as error:
            return Finding("fails", f"A package is missing or broken. {REINSTALL}", str(error))
        # Drivers and libraries raise anything, and saying so is the point.
        except Exception as error:
            return Finding("fails", self.advice, f"{type(error).__name__}: {error}")


def skipped(subject: str, why: str) -> Check:
    return Check(subject, lambda: Finding("skipped", why))
