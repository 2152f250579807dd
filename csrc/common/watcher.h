/* Knows which paths under a directory have changed since a mark. It keeps an index of the tree,
   which inotify brings up to date. It walks the tree at its start and after lost events, and at
   each refresh looks again into the directories that it could not watch. No link is followed. */
#ifndef SB_WATCHER_H
#define SB_WATCHER_H

#include <stdint.h>

#include "common/glob.h"

typedef struct SbWatcher SbWatcher;
typedef struct SbWatched SbWatched;

typedef enum {
  SB_WATCHED_GONE,
  SB_WATCHED_FILE,
  SB_WATCHED_DIRECTORY,
  SB_WATCHED_UNREADABLE, /* a directory: what is known of its contents may be out of date */
  SB_WATCHED_LINK,
  SB_WATCHED_OTHER,
} SbWatchedKind;

/* The globs see paths as if the directory were "/". */
typedef struct {
  SbGlob only; /* if not empty: just its matches, and the directories that could hold one */
  SbGlob skip; /* neither these nor anything in them */
  size_t max_watches, max_entries;
  /* If set, it is asked before a directory is listed. One that it refuses counts as unreadable. */
  bool (*may_enter)(void *context, const char *path);
  void *context;
} SbWatcherOptions;

/* Takes the globs over, even if it fails with ENOMEM. Nothing is read until the first refresh. */
SbWatcher *sb_watcher_new(const char *directory, SbWatcherOptions *options);
/* It can take milliseconds, which the kernel needs to drop the watches. */
void sb_watcher_free(SbWatcher *watcher);
/* Makes a refresh on another thread give up. */
void sb_watcher_cancel(SbWatcher *watcher);

/* Whether a refresh would find nothing. One system call, which never blocks. */
bool sb_watcher_is_current(const SbWatcher *watcher);
/* The descriptor that is readable from any change until the next refresh, or -1 if it could miss
   one. It is another one whenever the watcher has forgotten all marks. */
int sb_watcher_queue(const SbWatcher *watcher);
/* Takes in every change made before the call. Returns 0 or an errno: EFBIG past `max_entries`. */
int sb_watcher_refresh(SbWatcher *watcher);

/* The present, as of the last refresh. It grows with each change, and is never 0. */
uint64_t sb_watcher_mark(const SbWatcher *watcher);
/* Whether all that was removed since `mark` is still known. If not, start again from 0. */
bool sb_watcher_remembers(const SbWatcher *watcher, uint64_t mark);

/* How many paths exist. */
size_t sb_watcher_count(const SbWatcher *watcher);

/* The changes after `mark`, latest first: pass NULL, and then each result, until NULL comes back.
   Mark 0 gives all that exists. A refresh ends the round. */
const SbWatched *sb_watcher_next(const SbWatcher *watcher, const SbWatched *last, uint64_t mark);
SbWatchedKind sb_watched_kind(const SbWatched *entry);
/* As "/a/b", or "" for the directory itself. Valid until the next call. */
const char *sb_watcher_path(SbWatcher *watcher, const SbWatched *entry);

#endif
