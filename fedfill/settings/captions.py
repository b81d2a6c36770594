"""Which captions are held back, at a site and in a simulation alike."""

from fedfill.settings.section import Section, Text


class CaptionRules(Section):
    deny: tuple[Text, ...] = ()
    """Hold back captions with one of these phrases, in any case or ending. A comma parts two."""
    no_numbers: bool = False
    """Hold back captions that have a digit."""
    no_names: bool = False
    """Hold back captions in which `names_model` finds a person, a place or an organisation."""
    names_model: Text = "dslim/bert-base-NER-uncased"
    """A transformers model that tags names in lower-case text."""
