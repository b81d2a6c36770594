"""What people read: progress lines, report.html and the comparison of runs."""
