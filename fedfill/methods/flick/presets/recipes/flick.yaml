# Flick, on top of whichever base came before it (plain FedAvg unless `tuned` did).
method: flick
