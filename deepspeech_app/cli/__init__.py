"""One module for each command. `main` picks one, and turns errors into exit codes."""
