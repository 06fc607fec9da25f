"""`duskdet.fit`: from labelled images to a model folder, with every choice made for the user."""
