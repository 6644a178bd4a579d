"""Evidence by simulation: witnesses, cost, margins, and the replay of proved claims."""
