-- Internal: what the model is told when a command met one of the sandbox's limits.
return {
  memory = "the sandbox's memory limit was reached, and a process was killed",
  processes = "the sandbox's limit on processes was reached; start fewer at once",
  disk = "the sandbox's disk limit was reached; delete files, in a call of its own, to write again",
  cpus = "it was slowed by the sandbox's CPU limit",
}
