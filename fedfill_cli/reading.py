"""`--set` for the commands that read data without a settings file."""

from fedfill.apps.inference.rules import as_its_run_reads
from fedfill_cli.options import ReadingAssignments

__all__ = ["ReadingAssignments", "as_its_run_reads"]
