"""One module per group of commands. `cli.main.Command` describes the signature of a handler."""
