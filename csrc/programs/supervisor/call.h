/* A system call of the sandbox's, copied out of its caller. Nothing reads the caller's memory a
   second time, so what the rules judge is what is performed. */
#ifndef SB_CALL_H
#define SB_CALL_H

#include <limits.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "programs/supervisor/filter.h"

typedef enum {
  SB_READ, /* an open that neither writes nor creates */
  SB_OPEN, /* one that writes or creates */
  SB_ACCESS,
  SB_MKDIR,
  SB_UNLINK,
  SB_RMDIR,
  SB_RENAME,
  SB_LINK,
  SB_SYMLINK,
  SB_CHMOD,
  SB_TOUCH,
  SB_MKNOD, /* this and the next are only witnessed */
  SB_TRUNCATE,
  /* The rest come only from a sandbox with no namespaces. */
  SB_STAT,
  SB_STATX,
  SB_STATFS,
  SB_READLINK,
  SB_CHOWN,
  SB_GETXATTR,
  SB_LISTXATTR,
  SB_SETXATTR,
  SB_REMOVEXATTR,
  SB_EXEC,
  SB_CHDIR,
  SB_WATCH,
  SB_GETCWD,
} SbOperation;

typedef struct {
  int directory; /* the caller's descriptor, or AT_FDCWD */
  char path[PATH_MAX];
} SbName;

typedef struct {
  SbOperation operation;
  pid_t caller;
  int flags;
  int lookup; /* AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW and AT_EMPTY_PATH */
  mode_t mode;
  size_t name_count;
  SbName names[2];
  char text[PATH_MAX]; /* what a new link holds, or an attribute's name */
  struct timespec times[2];
  uint64_t values[3];   /* its other arguments, in order */
  size_t path_argument; /* which argument the first path is */
} SbCall;

/* Which calls a filter sends to the listener. Each includes those before it. */
typedef enum { SB_RENAMES, SB_WRITES, SB_READS, SB_EVERY } SbCalls;
void sb_call_rules(SbRules *rules, SbCalls calls);

/* Reads or writes a caller's memory. False with EFAULT. */
bool sb_transfer(pid_t caller, uint64_t address, void *bytes, size_t size, bool puts);

/* False, with errno, if the call is unknown or its arguments cannot be read. */
bool sb_call_copy(SbCall *call, pid_t caller, const struct seccomp_data *data);

/* Whether it is an open for reading with no other flag, as git makes for its own files. */
bool sb_is_plain_read(const SbCall *call);

/* Performs the call on these absolute paths in place of its own, following no link. Gives the new
   descriptor for SB_OPEN, else 0; or -1 with errno. */
int sb_call_perform(const SbCall *call, const char *path, const char *second);

/* chmod(2) of a descriptor of O_PATH, by which only a directory can be made setgid. */
int sb_change_mode(int file, mode_t mode);
/* The same for a call's own name, in the sandbox's mounts. */
int sb_change_mode_inside(int root, const SbCall *call);

/* Where a name of a call leads, as the sandbox sees it. A link at its end is not followed. */
typedef struct {
  char path[PATH_MAX + NAME_MAX + 1];
  uint64_t mount; /* of the directory that holds it */
  bool read_only; /* that mount */
  bool covered;   /* by a mount of its own */
  mode_t type;    /* 0 if nothing is there */
} SbLocation;

/* `root` is the sandbox's. False if the directory cannot be found or, with `only_read_only`, if it
   is on a writable mount. */
bool sb_locate(int root, pid_t caller, const SbName *name, bool only_read_only, SbLocation *found);

void sb_add_overlay(uint64_t mount);

/* Performs the call if it renames a directory within one of those mounts. Gives 0 or an errno,
   which is EXDEV if the call is left to the kernel. */
int sb_move_directory(int root, const SbCall *call);

/* A number from /proc/PID/status, or -1. `field` is as "\nUmask:". */
long sb_process_status(pid_t pid, const char *field, int base);

#endif
