/* Scratch directories. A keeper holds a lock on its own for as long as it lives. */
#ifndef SB_SCRATCH_H
#define SB_SCRATCH_H

#include <stdbool.h>

/* Makes and locks `path`, with the NULL-terminated `subdirectories` in it. False with errno. */
bool sb_scratch_create(const char *path, const char *const *subdirectories);

/* Removes the unlocked directories beside `path`: a killed keeper or a power cut left them. */
void sb_scratch_sweep(const char *path);

#endif
