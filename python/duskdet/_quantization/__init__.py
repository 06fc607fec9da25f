"""`quantize`: calibrating a model for int8, and telling its user what that costs."""
