"""The records that travel with the draws, and the format that they are saved in."""
