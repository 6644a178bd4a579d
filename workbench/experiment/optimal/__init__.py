"""Direct trajectory optimisation: one local solve, a search from several first guesses, and the replay of a plan."""
