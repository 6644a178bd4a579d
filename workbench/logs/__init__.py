"""Reading recordings, fitting models to them, and holding a model against them."""
