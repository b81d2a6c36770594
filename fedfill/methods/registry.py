"""The values that the `method` setting can take."""

from fedfill.federation.run import Method
from fedfill.methods.fedavg import FEDAVG
from fedfill.methods.flick.method import FLICK

METHODS: dict[str, Method] = {"fedavg": FEDAVG, "flick": FLICK}
