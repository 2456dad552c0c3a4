"""Speed and memory, as ratios within one run. Every result is checked."""
