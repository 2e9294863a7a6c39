"""One module for each command. Slow imports stay inside functions, to keep `--help` fast."""
