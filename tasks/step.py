"""The options that every fedfill task has."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

# The run folder is the only state. Prefect's cache would be a second one that could disagree.
step = partial(task, cache_policy=NO_CACHE, persist_result=False)
