"""Design what a state feedback needs around it to run on hardware."""
