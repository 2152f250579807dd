/* Ends everything below the calling process. The caller must be a child subreaper, so that neither
   setsid nor a double fork takes a process out of its tree, and must have SIGCHLD blocked. */
#ifndef SB_PROCESS_TREE_H
#define SB_PROCESS_TREE_H

#include <stdbool.h>
#include <sys/types.h>

/* Visits the children of `root` or, if `deep`, all its descendants. The result is as below. */
bool sb_visit_processes(pid_t root, bool deep, void (*visit)(pid_t, void *), void *context);

/* Signals the descendants of `root`, parents first. False if the kernel does not list children. */
bool sb_signal_descendants(pid_t root, int signal);

/* Reaps children until none is left (true) or the deadline passes. */
bool sb_reap_until(double deadline);

/* Kills and reaps all descendants. False if one is stuck in the kernel for seconds. */
bool sb_kill_descendants(void);

#endif
