"""From records to scores, intervals and verdicts."""
