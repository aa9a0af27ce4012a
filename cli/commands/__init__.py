"""One module for each command, named after it. Each has `configure(parser)` and `run(args)`."""
