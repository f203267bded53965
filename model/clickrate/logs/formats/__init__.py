"""A file for each format that a log can have. A new one subclasses `source.File`, and is listed in `known.FORMATS`."""
