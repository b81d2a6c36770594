"""Other machines: each is named before its first use, and none is reached in the clear unasked."""

import ipaddress
import logging
import os
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

from fedfill.base.errors import InputError

# A variable and not a setting, so that no stored run can supply it.
TRUSTED_VARIABLE = "FEDFILL_TRUSTED_HOSTS"

logger = logging.getLogger(__name__)
_announced: set[tuple[str, str]] = set()


def host_of(url: str) -> str:
    return urlsplit(url).hostname or ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_trusted(host: str) -> bool:
    named = os.environ.get(TRUSTED_VARIABLE, "").replace(",", " ").lower().split()
    return is_loopback(host) or host in named


def announce(what: str, place: str) -> None:
    if (what, place) not in _announced:
        _announced.add((what, place))
        logger.info("%s: %s", what, place)


def approach(what: str, url: str) -> None:
    """Call it before the first request. `what` starts a sentence, as in "The S3 server"."""
    parts, host = urlsplit(url), host_of(url)
    place = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    if parts.scheme == "http" and not is_trusted(host):
        raise InputError(
            f"{what}, {place}, is on plain HTTP, where others on the network can read along. Use"
            f" https, or if you trust that network set {TRUSTED_VARIABLE}={host}."
        )
    if is_loopback(host):
        _bypass_proxies(host)
    announce(what, place)


def _bypass_proxies(host: str) -> None:
    """HTTP clients would hand a proxy even what is meant for this machine, passwords included."""
    direct = getproxies_environment().get("no", "")
    if direct != "*" and host not in direct.split(","):
        os.environ["no_proxy"] = f"{direct},{host}".lstrip(",")
