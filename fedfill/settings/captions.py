"""Which captions are held back, at a site and in a simulation alike."""

from fedfill.settings.section import Section, Text


class CaptionRules(Section):
    deny: tuple[Text, ...] = ()
    """Words and phrases. A caption with one is held back, whatever its case, accents or ending."""
    no_numbers: bool = False
    """Hold back captions that have a digit."""
    no_names: bool = False
    """Hold back captions in which `names_model` finds a person, a place or an organisation."""
    names_model: Text = "dslim/bert-base-NER-uncased"
    """A transformers model that tags names in lower-case text."""
