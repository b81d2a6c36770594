"""Images, clips and questions: how each is read, changed at random, and shown."""
