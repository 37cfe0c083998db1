"""A report: one HTML file that needs nothing else, and holds no prompts or outputs."""
