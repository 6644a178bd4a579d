"""The search for a Lyapunov function with a large proved region. It only proposes: the provers decide."""
