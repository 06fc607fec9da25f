"""Scores of detections against ground truth. Pure arithmetic: nothing here reads a file or runs a network."""
