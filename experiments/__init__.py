"""The `jaxrobust` command. Each binary parses flags, calls the library and shows the results."""
