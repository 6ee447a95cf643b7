"""Inspection of matplotlib figures."""


def get_texts(artists):
    """Return the string of each of the text `artists`."""
    return [artist.get_text() for artist in artists]
