#include "common/place.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

enum { MAX_LINKS = 40, PLACE = O_PATH | O_NOFOLLOW | O_CLOEXEC };

typedef struct {
  SbPlace *place; /* its `status` and `real` describe `parent` until the last step */
  int flags, links;
  const SbRoot *root; /* NULL for the system's */
  size_t length;      /* of `real`, in which the root is "" */
  char *rest; /* what is left to walk: the end of `text`, so that a link's target fits before */
  char text[2 * PATH_MAX];
} Walk;

static int enter(Walk *walk, int directory) {
  if (directory < 0) return errno;
  sb_close(&walk->place->parent);
  walk->place->parent = directory;
  return fstat(directory, &walk->place->status) == 0 ? 0 : errno;
}

static int enter_root(Walk *walk) {
  walk->length = 0;
  return enter(walk, walk->root ? openat(walk->root->fd, ".", PLACE) : open("/", PLACE));
}

/* The root is known by its inode too, since a directory may be moved up while we stand in it. */
static int climb(Walk *walk) {
  const struct stat *here = &walk->place->status, *top = walk->root ? &walk->root->status : NULL;
  if (top && (walk->length == 0 || (here->st_dev == top->st_dev && here->st_ino == top->st_ino)))
    return SB_LEFT_ROOT;
  while (walk->length > 0 && walk->place->real[--walk->length] != '/') {
  }
  return enter(walk, openat(walk->place->parent, "..", PLACE));
}

static int push(Walk *walk, const char *path, size_t size) {
  if (size > (size_t)(walk->rest - walk->text)) return ENAMETOOLONG;
  walk->rest = memcpy(walk->rest - size, path, size);
  return 0;
}

static int follow(Walk *walk, int link) {
  if (walk->flags & SB_NO_LINKS) return SB_MET_LINK;
  if (++walk->links > MAX_LINKS) return ELOOP;
  char target[PATH_MAX];
  ssize_t size = readlinkat(link, "", target, sizeof target - 1);
  if (size < 0) return errno;
  target[size] = '\0';
  if (*target != '/') return push(walk, target, (size_t)size);
  const char *root = walk->root ? walk->root->path : "";
  size_t skip = strlen(root);
  if (strncmp(target, root, skip) != 0 || (target[skip] && target[skip] != '/'))
    return SB_LEFT_ROOT;
  int failure = push(walk, target + skip, (size_t)size - skip);
  return failure ? failure : enter_root(walk);
}

/* Moves the next name other than "." into the place. At the end of the path that is "". */
static int take_name(Walk *walk) {
  size_t size;
  do {
    walk->rest += strspn(walk->rest, "/");
    size = strcspn(walk->rest, "/");
    if (size > NAME_MAX) return ENAMETOOLONG;
    *(char *)mempcpy(walk->place->name, walk->rest, size) = '\0';
    walk->rest += size;
  } while (size == 1 && *walk->place->name == '.');
  return 0;
}

static int add_name(Walk *walk) {
  size_t size = strlen(walk->place->name);
  if (walk->length + 1 + size >= PATH_MAX) return ENAMETOOLONG;
  walk->place->real[walk->length++] = '/';
  memcpy(walk->place->real + walk->length, walk->place->name, size);
  walk->length += size;
  return 0;
}

static int add_missing_names(Walk *walk) {
  for (int failure;;) {
    if ((failure = add_name(walk))) return failure;
    if (!walk->rest[strspn(walk->rest, "/")]) break;
    if ((failure = take_name(walk))) return failure;
    if (!*walk->place->name || strcmp(walk->place->name, "..") == 0) {
      walk->length = 0;
      break;
    }
  }
  return ENOENT;
}

bool sb_is_procfs(int fd) {
  struct statfs system;
  return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* Takes the name that is in the place, and sets `done` if it was the last. */
static int step(Walk *walk, bool *done) {
  SbPlace *place = walk->place;
  bool last = !walk->rest[strspn(walk->rest, "/")];
  SB_AUTO(sb_close) int next = openat(place->parent, place->name, PLACE);
  if (next < 0 && errno == ENOENT && !last && walk->flags & SB_MAKE_PARENTS) {
    if (mkdirat(place->parent, place->name, ACCESSPERMS) != 0 && errno != EEXIST) return errno;
    next = openat(place->parent, place->name, PLACE);
  }
  if (next < 0) return errno == ENOENT ? add_missing_names(walk) : errno;

  struct stat status;
  if (fstat(next, &status) != 0) return errno;
  /* There a process would reach its own memory and descriptors, which commands cannot. */
  if (status.st_dev != place->status.st_dev && sb_is_procfs(next)) return SB_ON_PROCFS;
  if (S_ISLNK(status.st_mode) && !(last && walk->flags & SB_KEEP_LAST)) return follow(walk, next);
  if (*walk->rest && !S_ISDIR(status.st_mode)) return ENOTDIR;
  place->status = status;
  *done = last;
  if (!last) {
    int left = place->parent;
    place->parent = next;
    next = left; /* NOLINT(clang-analyzer-deadcode.DeadStores): its cleanup closes it */
  }
  return add_name(walk);
}

int sb_place_find(SbPlace *place, const SbRoot *root, const char *path, int flags) {
  Walk walk = {.place = place, .flags = flags, .root = root};
  walk.rest = walk.text + sizeof walk.text - 1;
  int failure = push(&walk, path, strlen(path));
  if (!failure) failure = enter_root(&walk);
  for (bool done = false; !failure && !done && !(failure = take_name(&walk));) {
    if (!*place->name) {
      memcpy(place->name, ".", sizeof ".");
      break;
    }
    failure = strcmp(place->name, "..") == 0 ? climb(&walk) : step(&walk, &done);
  }
  if (!failure && walk.length == 0) place->real[walk.length++] = '/';
  place->real[walk.length] = '\0';
  return failure;
}

static bool is_plain(const struct stat *status) {
  return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode);
}

int sb_place_open(SbPlace *place, int flags, int *fd) {
  sb_close(fd);
  if (!is_plain(&place->status)) return SB_SPECIAL_FILE;
  /* The flags make it harmless if something else has taken the name since. */
  *fd = openat(place->parent, place->name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (*fd < 0) return errno == ELOOP ? SB_MET_LINK : errno;
  int failure = fstat(*fd, &place->status) != 0 ? errno : 0;
  if (!failure && !is_plain(&place->status)) failure = SB_SPECIAL_FILE;
  if (failure) sb_close(fd);
  return failure;
}

int sb_place_read(SbPlace *place, int *fd) {
  int failure = S_ISDIR(place->status.st_mode) ? EISDIR : sb_place_open(place, O_RDONLY, fd);
  return !failure && S_ISDIR(place->status.st_mode) ? EISDIR : failure;
}

void sb_place_close(SbPlace *place) { sb_close(&place->parent); }

const char *sb_place_code(int failure) {
  return failure == SB_SPECIAL_FILE ? "invalid_path" : "permission_denied";
}

const char *sb_place_reason(int failure) {
  static const char *const reasons[] = {
      [-SB_MET_LINK] = "a symbolic link is on the way, and links are not followed here",
      [-SB_LEFT_ROOT] = "a symbolic link leads out of the root directory",
      [-SB_ON_PROCFS] = "file operations do not enter /proc; use a command",
      [-SB_SPECIAL_FILE] = "it is a FIFO, a socket or a device, not a file",
  };
  return reasons[-failure];
}
