"""Pictures and video: reading, drawing and writing them."""
