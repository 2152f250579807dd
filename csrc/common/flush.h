#ifndef SB_FLUSH_H
#define SB_FLUSH_H

/* syncfs, for a helper program. On a slow disk that call sleeps for minutes on end, which the host
   would take for being stuck (base/runtime/child.lua). So a child stirs meanwhile, for an hour. */
int sb_flush_file_system(int fd);

#endif
