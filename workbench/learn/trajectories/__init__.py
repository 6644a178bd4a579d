"""A small network, fitted to optimal trajectories and then improved in closed loop."""
