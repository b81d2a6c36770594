"""What every layer needs: errors, seeds, progress, hardware, hosts and model files."""
