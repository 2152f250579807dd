-- Internal: the exit codes of the `sandbox` command, as docs/cli.md lists them.
return { OK = 0, FAILED = 1, USAGE = 2, UNFINISHED = 3, WAITING = 4, CHANGED = 5, NO_SANDBOX = 125 }
