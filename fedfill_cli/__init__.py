"""The `fedfill` command. Heavy libraries are imported inside commands, to keep --help quick."""
