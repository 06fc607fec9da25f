"""Video files, streams and cameras. PyAV and OpenCV are imported only when one is opened."""
