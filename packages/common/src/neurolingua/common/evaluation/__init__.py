"""From scores to a verdict, a report and a comparison of runs."""
