"""A round's sums, where they are secure or noised: `terms` is a client's side, `summation` the
server's, and `table` says which operations go that way."""
