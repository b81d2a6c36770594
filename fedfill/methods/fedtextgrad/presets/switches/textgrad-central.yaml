# All the clients' questions in one place.
builds_on: fedtextgrad
clients: {pooled: true}
