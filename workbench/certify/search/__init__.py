"""Searches on samples, for Lyapunov functions, counterexamples and factors. No proof rests on what they propose."""
