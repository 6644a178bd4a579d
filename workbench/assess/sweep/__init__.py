"""Many simulated tests of a controller, or of its learning, over parameters, noise and seeds."""
