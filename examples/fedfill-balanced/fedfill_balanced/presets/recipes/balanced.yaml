# FedAvg, with the clients' common class prior taken out of the exported model.
method: balanced
