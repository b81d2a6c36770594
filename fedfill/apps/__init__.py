"""What people do with runs: sites, schedules, comparisons, inspection and inference."""
