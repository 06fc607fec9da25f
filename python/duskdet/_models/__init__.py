"""Where a model's files come from: a model folder, the package itself, or a download."""
