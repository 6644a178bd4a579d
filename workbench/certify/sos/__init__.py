"""Sums of squares for polynomial loops. A solver proposes each certificate, and exact arithmetic checks it."""
