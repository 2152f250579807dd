#ifndef SB_REMOVE_H
#define SB_REMOVE_H

#include <stdbool.h>

/* Removes `name` in the directory `parent` with all below it, at any depth, following no link.
   `force` overrides the modes of directories, and is only for a tree that nothing else is changing.
   It removes what it can, and returns 0 or the first errno value. */
int sb_remove_tree(int parent, const char *name, bool force);

#endif
