"""An exported model applied to users' files."""
