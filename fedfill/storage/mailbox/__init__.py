"""Calls to other machines, as files on S3. Sites and workers only ever connect outward."""
