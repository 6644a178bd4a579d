"""What a continuous plant does while its input is held: the next sample, and the path to it."""
