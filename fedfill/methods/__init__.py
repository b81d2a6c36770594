"""The methods. Each is a package with a `METHOD`; docs/extending.md shows how to write one."""
