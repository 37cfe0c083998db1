"""Other tools' result files, and our own exports."""
