/* What a sandbox with no mount namespace sees. A table stands in for bubblewrap's mounts, and the
   supervisor looks each path up in it. One thread does that and makes every change of a name, so a
   command cannot swap a link between a lookup and its use. */
#ifndef SB_VIEW_H
#define SB_VIEW_H

#include <fcntl.h>

#include "programs/supervisor/call.h"

/* The table comes in the records of keeper/renewal.h, with these letters beside the rules'. */
enum {
  SB_SHOW_WRITABLE = 'W', /* the host path in the text */
  SB_SHOW_OWN = 'O',      /* the same, for a directory of the sandbox's own */
  SB_SHOW = 'R',          /* read-only */
  SB_SHOW_DEVICE = 'D',   /* read-only, but devices in it can be opened */
  SB_SHOW_EMPTY = 'E',    /* a directory with only what the table has below it */
  SB_SHOW_TEXT = 'T',
  SB_SHOW_LINK = 'L',
};

typedef struct {
  char letter;
  const char *target, *text;
} SbRecord;
bool sb_record_next(const char **at, const char *end, SbRecord *record);

/* Adds places and rules. The first call makes `view` in the working directory, for all that has no
   host file. Gives NULL, or with errno the path that failed. */
const char *sb_view_add(const char *records, size_t size);

/* Whether a directory or an executable file has been hidden where Landlock lets programs run. */
extern bool sb_view_may_hide_programs;

typedef struct {
  char path[PATH_MAX]; /* inside, through no link; "" for the root */
  int file;            /* O_PATH, or -1 if nothing is there */
  struct stat status;
  uint64_t mount; /* which entry of the table shows it */
  bool is_top;    /* of that entry */
  bool is_writable, has_devices, is_own, is_made_up;
  bool is_nameless; /* a pipe or a deleted file, reached through /proc */
  bool has_slash;   /* at the end of its name, with SB_AS_ENTRY */
} SbFound;
void sb_found_close(SbFound *found);

/* All of these give 0 or an errno. */

/* Looks at `found->path` itself. ELOOP if a link is on the way. */
int sb_view_look(SbFound *found);
/* Whether it is a hidden file that someone else has renamed, and whose rule has yet to follow. */
bool sb_view_is_stray(const SbFound *found);
/* The directory that holds a path, and the name in it. */
int sb_view_parent(const char *path, SbFound *parent, const char **name);
/* The path inside of a real one. */
int sb_view_name(const char *real, char path[PATH_MAX]);
/* Whether the table has a place or a rule below a path. */
bool sb_view_has_below(const char *path);
/* Makes all the names in a made-up directory, which is about to be listed. */
void sb_view_furnish(const char *path);
/* The length of the start of `path` that is one of the table's links, or 0. */
size_t sb_view_link(const char *path, const char **text);
/* Ends the rules on a name that the host has removed, and that the sandbox has made anew. */
void sb_view_forget(const char *path);
/* Takes along what the table has below a directory that was renamed, as mounts would go. */
void sb_view_move(const char *from, const char *to, bool is_exchange);

/* resolve.c: follows a caller's name as the kernel would. If only its last step is missing, or any
   step of its last run of plain names, that is no error: `file` is then -1. */
int sb_view_find(pid_t caller, const SbName *name, int lookup, SbFound *found);
/* A lookup for making, removing or renaming a name: not even a slash after it follows a link. */
enum { SB_AS_ENTRY = 1 << 30 | AT_SYMLINK_NOFOLLOW };
/* Whether the name is a descriptor that is open for writing, as of a file in a git directory. */
bool sb_view_is_being_written(pid_t caller, const SbName *name, const SbFound *found);
/* What a link that was found holds, as the caller should see it. */
int sb_view_read_link(pid_t caller, const SbFound *link, char text[PATH_MAX]);
/* Lets the sandbox open the other end of a terminal that it has made. False if it has too many. */
bool sb_view_own_terminal(int master);
/* As sb_locate. */
bool sb_view_locate(pid_t caller, const SbName *name, bool only_read_only, SbLocation *location);

/* Whether one more descriptor can be kept, within that share of all. The last are never kept, or a
   command could leave none for the sweep. */
bool sb_can_keep(unsigned share);

typedef struct {
  char text[48];
} SbHandle;
/* A path in /proc for a descriptor, or for AT_FDCWD. With no process, it is one of ours. */
SbHandle sb_handle(pid_t process, int fd);
int sb_real_path(pid_t process, int fd, char path[PATH_MAX]);

#endif
