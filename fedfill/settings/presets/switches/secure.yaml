# The server sees only sums of clients' updates. Over real sites that is so without this.
means: [secure.enabled]
secure: {enabled: true}
