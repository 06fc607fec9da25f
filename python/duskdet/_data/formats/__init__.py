"""A reader for each layout of labels. `layouts` lists them, and tells which of them a source is in.

A reader only translates: it returns an `Annotation` for every entry of its files, with a `Shape` for every
object, whether or not training can use them.
"""
