"""Learning from recorded logs: noise-resistant windows, offsets, error bars, and the check of a model against them."""
