"""Per-second scores: snippet layout, frame sampling, segments and verdicts."""
