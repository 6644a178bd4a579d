"""Evidence on a probing signal: that it is safe, that it determines the weights, and what noise would leave."""
