"""MLflow, which is optional: a run's metrics on its server, and models that it serves."""

import os

from fedfill.base.errors import missing_extra


def require_mlflow() -> None:
    """Call it before any other import of MLflow, which would start to report to its maker."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    try:
        import mlflow  # noqa: F401
    except ImportError:
        raise missing_extra("MLflow", "mlflow") from None
