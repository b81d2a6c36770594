# Each client improves a prompt of its own.
builds_on: fedtextgrad
fedtextgrad: {merge: none}
