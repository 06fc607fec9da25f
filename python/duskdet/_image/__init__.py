"""Pictures: reading, drawing and writing them."""
