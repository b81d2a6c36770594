"""Users' words in a Markdown file."""

import re

# An underscore inside a word means nothing.
MARKUP = re.compile(r"[\\`*\[\]<>&|$~\r\n]|(?<![^\W_])_|_(?![^\W_])")


def as_text(value: object) -> str:
    """It cannot become a link, a picture, a tag or another cell."""
    return MARKUP.sub(lambda mark: f"&#{ord(mark[0])};", str(value))
