"""Running a model: the detector, the bare network, and what feeds them images."""
