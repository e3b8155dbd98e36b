"""Ways to look for what the basis lacks. Each one nominates terms, and an audition decides."""
