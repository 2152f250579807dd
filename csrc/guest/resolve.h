/* The one way from a path to a file. It walks a name at a time and reads links itself, so it knows
   the real path, and a link swapped in meanwhile is never followed unseen. */
#ifndef SB_RESOLVE_H
#define SB_RESOLVE_H

#include <limits.h>
#include <sys/stat.h>

#include "guest/request.h"

#define SB_ROOT_FLAG "--root"

/* The first two come from the host: lua/sandbox/guest/files.lua has the same numbers. */
enum {
  SB_NO_LINKS = 1,     /* a link that would be followed is refused */
  SB_UNCONFINED = 2,   /* starts at the system's root even in a confined guest */
  SB_KEEP_LAST = 4,    /* a link at the very end is the result */
  SB_MAKE_PARENTS = 8, /* missing directories on the way are made */
};

/* Failures beside the errno values. */
enum { SB_MET_LINK = -1, SB_LEFT_ROOT = -2, SB_ON_PROCFS = -3, SB_SPECIAL_FILE = -4 };

/* After ENOENT, `parent` is the deepest directory that exists, and `real` is where the file would
   be (or empty, if that cannot be told). */
typedef struct {
  int parent;              /* O_PATH */
  char name[NAME_MAX + 1]; /* in `parent`; it may be "." */
  char real[PATH_MAX];     /* absolute within the root, with no link in it */
  struct stat status;
} SbPlace;

/* Declares a place that is closed at the end of its scope. */
#define SB_PLACE(variable) SB_AUTO(sb_place_close) SbPlace variable = {.parent = -1}

/* Makes the real directory `root` stand for "/". Only before the first request. False with errno.
 */
bool sb_confine(const char *root);

/* Finds an absolute path, giving 0 or a failure. A place may be filled in again. */
int sb_resolve(SbPlace *place, const char *path, int flags);

/* Opens a regular file or a directory with these open(2) flags, and renews `status`. Anything else
   is SB_SPECIAL_FILE. Gives 0 or a failure. */
int sb_place_open(SbPlace *place, int flags, int *fd);

void sb_place_close(SbPlace *place);

bool sb_is_procfs(int fd);

/* sb_request_fail_errno for all the failures above. Returns whether `failure` was 0. */
bool sb_path_check(SbRequest *request, int failure, const char *action, const char *path);

#endif
