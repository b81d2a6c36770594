"""The browser's page for a pool, which only a whole install can show."""
