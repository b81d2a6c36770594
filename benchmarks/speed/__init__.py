"""fedfill, pfl, Flower and a bare PyTorch loop on the same work. `make bench` runs it."""
