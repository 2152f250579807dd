#include "common/watcher.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "common/kernel.h"
#include "common/stamp.h"
#include "common/system.h"

enum {
  FIRST_BUCKETS = 256,
  SPARE_GONE = 100000, /* removed entries that are remembered, beyond as many as there are living */
  EVENTS = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB |
           IN_EXCL_UNLINK | IN_ONLYDIR,
};

/* One that is removed stays in the index as SB_WATCHED_GONE, so pointers to it stay valid. */
struct SbWatched {
  SbWatched *parent, *child, *sibling;
  SbWatched *older, *newer; /* in the order of their last changes */
  SbWatched *same_name_hash, *same_watch_hash;
  uint64_t changed, stamp;
  size_t path_size;
  int watch; /* 0 if it has none */
  SbWatchedKind kind;
  bool listed;
  char name[];
};

typedef struct {
  SbWatched *by_name, *by_watch;
} Bucket;

typedef struct {
  SbWatched *directory;
  bool deep;
} Scan;

struct SbWatcher {
  SbWatcherOptions options;
  int top, inotify;
  int failure;
  atomic_bool cancelled;
  bool needs_walk, has_unwatched;
  SbWatched *root, *newest;
  uint64_t mark, first_mark;
  Bucket *buckets;
  size_t bucket_count, entries, living, watches;
  SbBuffer scans;
  char path[PATH_MAX + NAME_MAX + 3];
  char directory[];
};

static bool is_directory(const SbWatched *entry) {
  return entry->kind == SB_WATCHED_DIRECTORY || entry->kind == SB_WATCHED_UNREADABLE;
}

/* The index ************************************************************************************ */

static SbWatched **name_chain(const SbWatcher *watcher, const SbWatched *parent, const char *name) {
  uint64_t hash = sb_mix_text((uintptr_t)parent, name);
  return &watcher->buckets[hash & (watcher->bucket_count - 1)].by_name;
}

/* The link that leads to the holder of a watch, or the NULL at the end of its chain. */
static SbWatched **watch_link(const SbWatcher *watcher, int watch) {
  SbWatched **link = &watcher->buckets[(size_t)watch & (watcher->bucket_count - 1)].by_watch;
  while (*link && (*link)->watch != watch)
    link = &(*link)->same_watch_hash;
  return link;
}

static void file_entry(SbWatcher *watcher, SbWatched *entry) {
  SbWatched **chain = name_chain(watcher, entry->parent, entry->name);
  entry->same_name_hash = *chain;
  *chain = entry;
  entry->same_watch_hash = NULL;
  if (entry->watch) *watch_link(watcher, entry->watch) = entry;
}

static bool grow(SbWatcher *watcher) {
  size_t count = watcher->bucket_count ? watcher->bucket_count * 4 : FIRST_BUCKETS;
  Bucket *buckets = calloc(count, sizeof *buckets);
  if (!buckets) return false;
  free(watcher->buckets);
  watcher->buckets = buckets;
  watcher->bucket_count = count;
  for (SbWatched *entry = watcher->newest; entry; entry = entry->older)
    file_entry(watcher, entry);
  return true;
}

static void record(SbWatcher *watcher, SbWatched *entry, SbWatchedKind kind) {
  watcher->living += kind != SB_WATCHED_GONE;
  watcher->living -= entry->kind != SB_WATCHED_GONE;
  entry->kind = kind;
  entry->changed = ++watcher->mark;
  if (entry == watcher->newest) return;
  if (entry->newer) entry->newer->older = entry->older;
  if (entry->older) entry->older->newer = entry->newer;
  entry->older = watcher->newest;
  entry->newer = NULL;
  if (entry->older) entry->older->newer = entry;
  watcher->newest = entry;
}

static SbWatched *add(SbWatcher *watcher, SbWatched *parent, const char *name) {
  size_t size = strlen(name);
  bool full = watcher->living > watcher->options.max_entries;
  bool has_room = !full && (watcher->entries < watcher->bucket_count || grow(watcher));
  SbWatched *entry = has_room ? calloc(1, sizeof *entry + size + 1) : NULL;
  if (!entry) {
    watcher->failure = full ? EFBIG : ENOMEM;
    return NULL;
  }
  memcpy(entry->name, name, size + 1);
  if (parent) {
    entry->parent = parent;
    entry->path_size = parent->path_size + 1 + size;
    entry->sibling = parent->child;
    parent->child = entry;
  }
  watcher->entries++;
  file_entry(watcher, entry);
  record(watcher, entry, SB_WATCHED_GONE);
  return entry;
}

static SbWatched *find(const SbWatcher *watcher, const SbWatched *parent, const char *name) {
  SbWatched *entry = *name_chain(watcher, parent, name);
  while (entry && (entry->parent != parent || strcmp(entry->name, name) != 0))
    entry = entry->same_name_hash;
  return entry;
}

static void forget_all(SbWatcher *watcher) {
  for (SbWatched *entry; (entry = watcher->newest); free(entry))
    watcher->newest = entry->older;
  free(watcher->buckets);
  sb_close(&watcher->inotify);
  watcher->buckets = NULL;
  watcher->root = NULL;
  watcher->bucket_count = watcher->entries = watcher->living = watcher->watches = 0;
  watcher->first_mark = ++watcher->mark;
}

const char *sb_watcher_path(SbWatcher *watcher, const SbWatched *entry) {
  watcher->path[entry->path_size] = '\0';
  for (; entry->parent; entry = entry->parent) {
    char *at = watcher->path + entry->parent->path_size;
    *at = '/';
    memcpy(at + 1, entry->name, entry->path_size - entry->parent->path_size - 1);
  }
  return watcher->path;
}

/* Watches ************************************************************************************** */

static void disown_watch(SbWatcher *watcher, SbWatched *entry) {
  *watch_link(watcher, entry->watch) = entry->same_watch_hash;
  entry->same_watch_hash = NULL;
  entry->watch = 0;
  watcher->watches--;
}

static void unwatch(SbWatcher *watcher, SbWatched *entry) {
  if (!entry->watch) return;
  inotify_rm_watch(watcher->inotify, entry->watch);
  disown_watch(watcher, entry);
}

/* There, files can change with no word from this kernel. */
static bool is_remote(int fd) {
  static const uint32_t remote[] = {NFS_SUPER_MAGIC,       V9FS_MAGIC,
                                    AFS_FS_MAGIC,          0x65735546 /* FUSE */,
                                    0xFF534D42 /* CIFS */, 0xFE534D42 /* SMB2 */,
                                    0x00C36400 /* Ceph */, 0x786F4256 /* VirtualBox */};
  struct statfs system;
  if (fstatfs(fd, &system) != 0) return true;
  for (size_t i = 0; i < SB_COUNT(remote); i++)
    if ((uint32_t)system.f_type == remote[i]) return true;
  return false;
}

static void watch(SbWatcher *watcher, SbWatched *entry, int fd) {
  char link[32];
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  bool may = (entry->watch || watcher->watches < watcher->options.max_watches) && !is_remote(fd);
  int number = may ? inotify_add_watch(watcher->inotify, link, EVENTS) : -1;
  if (number == entry->watch) return;
  unwatch(watcher, entry);
  /* The directory has moved here, or a bind mount shows it twice. */
  SbWatched *holder = number > 0 ? *watch_link(watcher, number) : NULL;
  if (holder) disown_watch(watcher, holder);
  if (holder || number < 0) watcher->has_unwatched = true;
  if (number < 0) return;
  entry->watch = number;
  *watch_link(watcher, number) = entry;
  watcher->watches++;
}

/* Looking at the tree ************************************************************************** */

static void drop(SbWatcher *watcher, SbWatched *entry) {
  if (!entry || entry->kind == SB_WATCHED_GONE) return;
  for (SbWatched *child = entry->child; child; child = child->sibling)
    drop(watcher, child);
  unwatch(watcher, entry);
  record(watcher, entry, SB_WATCHED_GONE);
}

static void plan_scan(SbWatcher *watcher, SbWatched *directory, bool deep) {
  if (!sb_buffer_append(&watcher->scans, &(Scan){directory, deep}, sizeof(Scan)))
    watcher->failure = ENOMEM;
}

/* `watcher->path` starts with the parent's. */
static bool is_wanted(SbWatcher *watcher, const SbWatched *parent, const char *name, bool holds) {
  const SbGlob *only = &watcher->options.only;
  char *end = watcher->path + parent->path_size;
  *end = '/';
  end = stpcpy(end + 1, name);
  if (holds) *end++ = '/';
  *end = '\0';
  size_t size = (size_t)(end - watcher->path);
  if (sb_glob_test(&watcher->options.skip, watcher->path, size) & SB_GLOB_MATCH) return false;
  return sb_buffer_size(&only->program) == 0 || sb_glob_test(only, watcher->path, size) != 0;
}

static SbWatchedKind kind_of(mode_t mode) {
  if (S_ISDIR(mode)) return SB_WATCHED_DIRECTORY;
  if (S_ISLNK(mode)) return SB_WATCHED_LINK;
  return S_ISREG(mode) ? SB_WATCHED_FILE : SB_WATCHED_OTHER;
}

/* Brings one name up to date. Returns its entry if it has one. */
static SbWatched *look(SbWatcher *watcher, SbWatched *parent, int fd, const char *name,
                       bool has_changed, bool deep) {
  SbWatched *entry = find(watcher, parent, name);
  SbStamp stamp;
  int error = sb_stamp(fd, name, false, &stamp);
  if (error && error != ENOENT) {
    record(watcher, parent, SB_WATCHED_UNREADABLE);
    return entry;
  }
  if (error || !is_wanted(watcher, parent, name, S_ISDIR(stamp.mode))) {
    drop(watcher, entry);
    return NULL;
  }
  if (!entry && !(entry = add(watcher, parent, name))) return NULL;
  SbWatchedKind kind = kind_of(stamp.mode);
  bool differs = entry->kind == SB_WATCHED_GONE || entry->stamp != stamp.value;
  deep = deep || entry->kind == SB_WATCHED_UNREADABLE;
  if (kind != SB_WATCHED_DIRECTORY && is_directory(entry)) drop(watcher, entry);
  if (differs || has_changed) record(watcher, entry, kind);
  entry->stamp = stamp.is_recent ? 0 : stamp.value;
  if (kind == SB_WATCHED_DIRECTORY && (differs || deep)) plan_scan(watcher, entry, true);
  return entry;
}

/* Leaves its path in `watcher->path`. Listing it must be allowed, and entering it too. */
static int open_directory(SbWatcher *watcher, SbWatched *directory) {
  sb_watcher_path(watcher, directory);
  memcpy(watcher->path + directory->path_size, "/.", 3);
  int fd = directory->path_size + 2 >= PATH_MAX
               ? (errno = ENAMETOOLONG, -1)
               : sb_open_resolved(watcher->top, directory->parent ? watcher->path + 1 : ".",
                                  O_RDONLY | O_DIRECTORY, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
  if (fd >= 0) return fd;
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
    watcher->failure = errno;
  else if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
    drop(watcher, directory); /* its parent's events tell what is there now */
  else if (directory->kind != SB_WATCHED_UNREADABLE)
    record(watcher, directory, SB_WATCHED_UNREADABLE);
  return -1;
}

static bool may_enter(SbWatcher *watcher, SbWatched *directory) {
  const SbWatcherOptions *options = &watcher->options;
  if (!options->may_enter || !directory->parent ||
      options->may_enter(options->context, sb_watcher_path(watcher, directory)))
    return true;
  if (directory->kind != SB_WATCHED_UNREADABLE) record(watcher, directory, SB_WATCHED_UNREADABLE);
  return false;
}

static void scan(SbWatcher *watcher, SbWatched *directory, bool deep) {
  int fd = is_directory(directory) && may_enter(watcher, directory)
               ? open_directory(watcher, directory)
               : -1;
  if (fd < 0) return;
  DIR *listing = fdopendir(fd);
  if (!listing) {
    watcher->failure = errno;
    close(fd);
    return;
  }
  if (directory->kind == SB_WATCHED_UNREADABLE) record(watcher, directory, SB_WATCHED_DIRECTORY);
  watch(watcher, directory, fd); /* first, so that nothing falls between the two */
  for (struct dirent *found; !watcher->failure && (errno = 0, found = readdir(listing));) {
    const char *name = found->d_name;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
    bool is_plain = found->d_type != DT_DIR && found->d_type != DT_UNKNOWN;
    if (is_plain && !is_wanted(watcher, directory, name, false)) continue;
    SbWatched *entry = look(watcher, directory, fd, name, false, deep);
    if (entry) entry->listed = true;
  }
  if (errno && errno != ENOENT) record(watcher, directory, SB_WATCHED_UNREADABLE);
  closedir(listing);
  bool is_whole = !watcher->failure && directory->kind == SB_WATCHED_DIRECTORY;
  for (SbWatched *child = directory->child; child; child = child->sibling) {
    if (is_whole && !child->listed) drop(watcher, child);
    child->listed = false;
  }
}

static void run_scans(SbWatcher *watcher) {
  for (Scan next; sb_buffer_size(&watcher->scans) > 0;) {
    memcpy(&next, sb_buffer_bytes(&watcher->scans), sizeof next);
    sb_buffer_consume(&watcher->scans, sizeof next);
    if (watcher->cancelled) watcher->failure = ECANCELED;
    if (!watcher->failure) scan(watcher, next.directory, next.deep);
  }
}

static void take_event(SbWatcher *watcher, const struct inotify_event *event) {
  if (event->mask & (IN_Q_OVERFLOW | IN_UNMOUNT)) watcher->needs_walk = true;
  SbWatched *directory = watcher->needs_walk ? NULL : *watch_link(watcher, event->wd);
  if (!directory) return;
  if (event->mask & IN_IGNORED) {
    disown_watch(watcher, directory);
    watcher->has_unwatched = true;
  } else if (event->len == 0) { /* its own mode, which may have opened or closed it */
    plan_scan(watcher, directory, directory->kind == SB_WATCHED_UNREADABLE);
  } else {
    bool holds = event->mask & IN_ISDIR;
    sb_watcher_path(watcher, directory);
    if (!is_wanted(watcher, directory, event->name, holds)) return;
    SB_AUTO(sb_close) int fd = open_directory(watcher, directory);
    bool has_arrived = event->mask & (IN_CREATE | IN_MOVED_TO);
    if (fd >= 0) look(watcher, directory, fd, event->name, true, has_arrived);
  }
}

static int count_queued(const SbWatcher *watcher) {
  int size = 0;
  return watcher->inotify >= 0 && ioctl(watcher->inotify, FIONREAD, &size) == 0 ? size : 0;
}

/* Only those that are queued now, or a busy writer could keep it here for ever. */
static void take_events(SbWatcher *watcher) {
  _Alignas(struct inotify_event) char bytes[16384];
  ssize_t size;
  for (ssize_t left = count_queued(watcher); left > 0; left -= size) {
    if ((size = read(watcher->inotify, bytes, sizeof bytes)) <= 0) break;
    const struct inotify_event *event, *last = NULL;
    for (ssize_t at = 0; at < size; at += (ssize_t)(sizeof *event + event->len), last = event) {
      event = (const struct inotify_event *)(bytes + at);
      /* A file is created, written and closed, and one look sees it all. */
      bool repeats = last && last->wd == event->wd && last->len && event->len &&
                     !((last->mask | event->mask) & IN_ISDIR) &&
                     strcmp(last->name, event->name) == 0;
      if (!repeats) take_event(watcher, event);
    }
  }
}

static void start(SbWatcher *watcher) {
  forget_all(watcher);
  if (watcher->top < 0) watcher->top = open(watcher->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
  if (watcher->top < 0) {
    watcher->failure = errno;
    return;
  }
  /* If the user has no instance left, every directory goes unwatched. */
  watcher->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
  watcher->root = add(watcher, NULL, "");
  if (watcher->root) record(watcher, watcher->root, SB_WATCHED_DIRECTORY);
  watcher->needs_walk = true;
}

static void plan_unwatched(SbWatcher *watcher) {
  watcher->has_unwatched = false;
  for (SbWatched *entry = watcher->newest; entry; entry = entry->older)
    if (is_directory(entry) && !entry->watch) plan_scan(watcher, entry, false);
}

int sb_watcher_refresh(SbWatcher *watcher) {
  watcher->failure = 0;
  if (!watcher->root || watcher->entries > 2 * watcher->living + SPARE_GONE) start(watcher);
  if (!watcher->failure) take_events(watcher);
  run_scans(watcher);
  if (watcher->needs_walk && watcher->root) {
    watcher->has_unwatched = false;
    plan_scan(watcher, watcher->root, true);
  } else if (watcher->has_unwatched) {
    plan_unwatched(watcher);
  }
  run_scans(watcher);
  watcher->needs_walk = watcher->failure != 0;
  return watcher->failure;
}

int sb_watcher_queue(const SbWatcher *watcher) {
  return watcher->root && !watcher->needs_walk && !watcher->has_unwatched ? watcher->inotify : -1;
}

bool sb_watcher_is_current(const SbWatcher *watcher) {
  return sb_watcher_queue(watcher) >= 0 && count_queued(watcher) == 0;
}

SbWatcher *sb_watcher_new(const char *directory, SbWatcherOptions *options) {
  size_t size = strlen(directory) + 1;
  SbWatcher *watcher = calloc(1, sizeof *watcher + size);
  if (watcher) {
    watcher->options = *options;
    watcher->top = watcher->inotify = -1;
    memcpy(watcher->directory, directory, size);
  } else {
    sb_glob_free(&options->only);
    sb_glob_free(&options->skip);
  }
  *options = (SbWatcherOptions){0};
  return watcher;
}

void sb_watcher_free(SbWatcher *watcher) {
  forget_all(watcher);
  sb_close(&watcher->top);
  sb_glob_free(&watcher->options.only);
  sb_glob_free(&watcher->options.skip);
  sb_buffer_free(&watcher->scans);
  free(watcher);
}

void sb_watcher_cancel(SbWatcher *watcher) { watcher->cancelled = true; }

uint64_t sb_watcher_mark(const SbWatcher *watcher) { return watcher->mark; }

size_t sb_watcher_count(const SbWatcher *watcher) { return watcher->living; }

bool sb_watcher_remembers(const SbWatcher *watcher, uint64_t mark) {
  return mark >= watcher->first_mark && mark <= watcher->mark;
}

const SbWatched *sb_watcher_next(const SbWatcher *watcher, const SbWatched *last, uint64_t mark) {
  const SbWatched *entry = last ? last->older : watcher->newest;
  while (entry && mark == 0 && entry->kind == SB_WATCHED_GONE)
    entry = entry->older;
  return entry && entry->changed > mark ? entry : NULL;
}

SbWatchedKind sb_watched_kind(const SbWatched *entry) { return entry->kind; }
