# Each client learns its groups of prompts alone.
builds_on: fedmgp
fedmgp: {shared: 0, selection: fixed}
