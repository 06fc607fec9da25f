"""The steps between a source's files and a data set, which all formats share.

A reader in `formats` turns every entry of its label files into an `Annotation`, and every object into a
`Shape`. Nothing is removed from those lists afterwards: a step that cannot use one gives it a `Reason`. The
training folder gets those without a reason, and `balance` counts and warns of all the others.
"""
