/* The table of a view: places, which show something, and rules, which restrict a name. */
#include "programs/supervisor/view.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/kernel.h"
#include "common/remove.h"
#include "common/system.h"
#include "programs/keeper/renewal.h"

enum { GROWTH = 64, RESERVE = 64 };

typedef struct {
  char *target; /* "" for the root */
  char *text;   /* a place's source, a link's text, or a made-up file's content */
  char place, rule;
  int source;  /* O_PATH, of a place that has one */
  int ruled;   /* O_PATH, of the file that a rule was laid on */
  ino_t inode; /* of that file */
  char *cover; /* what SB_SUBSTITUTE shows */
  uint64_t id;
} Entry;

static Entry *entries; /* sorted by target, so the root is first */
static size_t count;
static uint64_t last_id;
static int covers = -1, skeleton = -1;
bool sb_view_may_hide_programs;

bool sb_record_next(const char **at, const char *end, SbRecord *record) {
  const char *middle = *at < end ? memchr(*at, '\0', (size_t)(end - *at)) : NULL;
  const char *last = middle ? memchr(middle + 1, '\0', (size_t)(end - middle - 1)) : NULL;
  if (!last || middle == *at || (*at)[1] != '/' || middle - *at >= PATH_MAX) return false;
  *record = (SbRecord){**at, *at + 1, middle + 1};
  *at = last + 1;
  return true;
}

bool sb_can_keep(unsigned share) {
  struct rlimit files;
  SB_AUTO(sb_close) int lowest = fcntl(covers, F_DUPFD_CLOEXEC, 0);
  return lowest >= 0 && getrlimit(RLIMIT_NOFILE, &files) == 0 &&
         (rlim_t)lowest + RESERVE < files.rlim_cur / share;
}

static void *need(void *memory) {
  if (!memory) abort(); /* a rule that is lost would leave its file open */
  return memory;
}

/* The first entry that is not before the first `length` bytes of `path`. */
static Entry *seek(const char *path, size_t length) {
  size_t low = 0;
  for (size_t high = count; low < high;) {
    size_t middle = (low + high) / 2;
    if (strncmp(entries[middle].target, path, length) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  return entries + low;
}

static bool starts(const Entry *entry, const char *path, size_t length) {
  return entry < entries + count && strncmp(entry->target, path, length) == 0;
}

static Entry *entry_at(const char *path, size_t length) {
  Entry *entry = seek(path, length);
  return starts(entry, path, length) && !entry->target[length] ? entry : NULL;
}

/* Goes through the entries below a path, starting from NULL. */
static Entry *next_below(const char *path, Entry *entry) {
  size_t length = strlen(path);
  for (entry = entry ? entry + 1 : seek(path, length); starts(entry, path, length); entry++)
    if (entry->target[length] == '/') return entry;
  return NULL;
}

static Entry *insert(const char *target) {
  size_t length = strlen(target), index = (size_t)(seek(target, length) - entries);
  if (entry_at(target, length)) return entries + index;
  if (count % GROWTH == 0) entries = need(realloc(entries, (count + GROWTH) * sizeof *entries));
  memmove(entries + index + 1, entries + index, (count++ - index) * sizeof *entries);
  entries[index] =
      (Entry){.target = need(strdup(target)), .source = -1, .ruled = -1, .id = ++last_id};
  return entries + index;
}

static void drop(Entry *entry) {
  sb_close(&entry->ruled);
  free(entry->target);
  free(entry->cover);
  memmove(entry, entry + 1, (size_t)(entries + --count - entry) * sizeof *entry);
}

void sb_found_close(SbFound *found) { sb_close(&found->file); }

static int open_below(int directory, const char *rest) {
  if (!*rest) return fcntl(directory, F_DUPFD_CLOEXEC, 0);
  return sb_open_resolved(directory, rest + 1, O_PATH | O_NOFOLLOW,
                          RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH);
}

static void make_file(int directory, const char *name, const char *text, mode_t mode) {
  SB_AUTO(sb_close)
  int file = openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (file >= 0 && !sb_write_all(file, text, strlen(text))) unlinkat(directory, name, 0);
}

/* What stands in for a file is made when it is first wanted: most never are. */
static int open_cover(const Entry *entry, const char *text, bool is_directory) {
  char name[32];
  snprintf(name, sizeof name, "/%s-%lu",
           is_directory ? "closed"
           : text       ? "text"
                        : "hidden",
           text && !is_directory ? (unsigned long)entry->id : 0);
  if (is_directory)
    mkdirat(covers, name + 1, 0);
  else
    make_file(covers, name + 1, text ? text : "", text ? S_IRUSR | S_IRGRP | S_IROTH : 0);
  return open_below(covers, name);
}

/* Makes the way to an entry in a directory, as far as `length`, so that listings have its name. */
static void make_way(int top, size_t from, const Entry *entry, size_t length) {
  SB_AUTO(sb_close) int directory = open_below(top, "");
  for (size_t end; from < length && directory >= 0; from = end) {
    char name[NAME_MAX + 2];
    end = from + 1 + strcspn(entry->target + from + 1, "/");
    snprintf(name, sizeof name, "%.*s", (int)(end - from), entry->target + from);
    struct stat status = {.st_mode = entry->place == SB_SHOW_TEXT ? S_IFREG : S_IFDIR};
    if (entry->source >= 0) fstat(entry->source, &status);
    if (entry->target[end] || (entry->place != SB_SHOW_LINK && S_ISDIR(status.st_mode)))
      mkdirat(directory, name + 1, ACCESSPERMS & ~(S_IWGRP | S_IWOTH));
    else if (entry->place != SB_SHOW_LINK)
      make_file(directory, name + 1, "", S_IRUSR);
    else if (symlinkat(entry->text, directory, name + 1) != 0)
      return;
    int inner = open_below(directory, name);
    sb_close(&directory);
    directory = inner;
  }
}

static int open_made_up(const char *path) {
  int file = open_below(skeleton, path);
  if (file >= 0 || errno != ENOENT) return file;
  const Entry *entry = entry_at(path, strlen(path));
  if (!entry && !(entry = next_below(path, NULL))) return errno = ENOENT, -1;
  make_way(skeleton, 0, entry, strlen(path));
  return open_below(skeleton, path);
}

bool sb_view_has_below(const char *path) { return next_below(path, NULL); }

void sb_view_furnish(const char *path) {
  size_t length = strlen(path);
  for (Entry *entry = NULL; (entry = next_below(path, entry));)
    make_way(skeleton, 0, entry, length + 1 + strcspn(entry->target + length + 1, "/"));
}

static int open_shown(const Entry *place, const char *path) {
  const char *rest = path + strlen(place->target);
  if (place->place == SB_SHOW_EMPTY) return open_made_up(path);
  if (place->place != SB_SHOW_TEXT) return open_below(place->source, rest);
  return *rest ? (errno = ENOTDIR, -1) : open_cover(place, place->text, false);
}

static bool is_writable(const Entry *place) {
  return place->place == SB_SHOW_WRITABLE || place->place == SB_SHOW_OWN;
}

int sb_view_look(SbFound *found) {
  sb_found_close(found);
  const char *path = found->path;
  const Entry *place = entries, *last = entries, *hidden = NULL;
  bool is_protected = false;
  for (size_t length = 0; path[length] && !hidden;) {
    length += 1 + strcspn(path + length + 1, "/");
    const Entry *entry = entry_at(path, length);
    if (!entry || entry->place == SB_SHOW_LINK) continue;
    last = entry;
    if (entry->place) place = entry;
    if (entry->rule == SB_HIDE || entry->rule == SB_SUBSTITUTE) hidden = entry;
    is_protected |= entry->rule && entry->rule != SB_PIN;
  }
  found->mount = last->id;
  found->is_top = !path[strlen(last->target)];
  found->is_writable = is_writable(place) && !is_protected;
  found->has_devices = place->place == SB_SHOW_DEVICE;
  found->is_own = place->place == SB_SHOW_OWN;
  found->is_made_up = place->place == SB_SHOW_EMPTY && !hidden;
  found->is_nameless = false;
  found->file = open_shown(place, hidden ? hidden->target : path);
  if (found->file < 0 || fstat(found->file, &found->status) != 0) return errno;
  if (!hidden) return 0;
  sb_found_close(found);
  bool is_directory = S_ISDIR(found->status.st_mode);
  if (!found->is_top) return is_directory ? EACCES : ENOTDIR;
  found->file = open_cover(hidden, hidden->cover, is_directory);
  return found->file < 0 || fstat(found->file, &found->status) != 0 ? errno : 0;
}

int sb_view_parent(const char *path, SbFound *parent, const char **name) {
  const char *slash = strrchr(path, '/');
  if (!slash) return EBUSY;
  *name = slash + 1;
  *(char *)mempcpy(parent->path, path, (size_t)(slash - path)) = '\0';
  return sb_view_look(parent);
}

size_t sb_view_link(const char *path, const char **text) {
  for (size_t length = 0; path[length];) {
    length += 1 + strcspn(path + length + 1, "/");
    const Entry *entry = entry_at(path, length);
    if (entry && entry->place == SB_SHOW_LINK) return *text = entry->text, length;
  }
  return 0;
}

/* Where one directory is shown twice, the name that can do more is taken. Any is safe, since it is
   looked up again. */
int sb_view_name(const char *real, char path[PATH_MAX]) {
  const Entry *best = NULL;
  size_t best_rank = 0;
  if (strcmp(real, "/") == 0) return *path = '\0', 0;
  size_t own = strlen(entries->text) - strlen("root");
  if (strncmp(real, entries->text, own) == 0 && strcmp(real + own, "closed-0") == 0) return EACCES;
  for (const Entry *entry = entries; entry < entries + count; entry++) {
    if (entry->source < 0 || (entry->rule && entry->rule != SB_PIN && entry->rule != SB_READ_ONLY))
      continue;
    size_t length = strlen(entry->text);
    if (strncmp(real, entry->text, length) != 0 || (real[length] && real[length] != '/')) continue;
    size_t rank = 1 + length + (is_writable(entry) || entry == entries ? PATH_MAX : 0);
    if (rank > best_rank) best = entry, best_rank = rank;
  }
  if (!best) return ENOENT;
  int size = snprintf(path, PATH_MAX, "%s%s", best->target, real + strlen(best->text));
  return size < PATH_MAX ? 0 : ENAMETOOLONG;
}

static void forget_below(const char *path) {
  for (Entry *entry = NULL; (entry = next_below(path, entry));)
    if (!entry->place) drop(entry--);
}

void sb_view_forget(const char *path) {
  forget_below(path);
  Entry *entry = entry_at(path, strlen(path));
  if (entry && !entry->place) drop(entry);
}

/* All that covers a name, for a snapshot, which the host takes from outside. With no list it takes
 * none. */
static void list_hidden(void) {
  SB_AUTO(sb_buffer_free) SbBuffer list = {0};
  bool is_whole = true;
  for (const Entry *entry = entries; entry < entries + count; entry++)
    if (entry->place || entry->rule == SB_HIDE || entry->rule == SB_SUBSTITUTE)
      is_whole &= sb_buffer_append(&list, entry->target, strlen(entry->target) + 1);
  SB_AUTO(sb_close)
  int file = openat(covers, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (!is_whole || file < 0 || !sb_write_all(file, sb_buffer_bytes(&list), sb_buffer_size(&list)) ||
      renameat(covers, "draft", covers, "hidden") != 0)
    unlinkat(covers, "hidden", 0);
}

static int by_target(const void *a, const void *b) {
  return strcmp(((const Entry *)a)->target, ((const Entry *)b)->target);
}

static bool is_below(const char *path, const char *top) {
  return strncmp(path, top, strlen(top)) == 0 && path[strlen(top)] == '/';
}

static bool retarget(Entry *entry, const char *from, const char *to) {
  char *old = entry->target;
  if (!is_below(old, from)) return false;
  if (asprintf(&entry->target, "%s%s", to, old + strlen(from)) < 0) abort();
  free(old);
  return true;
}

static void move_below(const char *from, const char *to, bool is_exchange) {
  if (!is_exchange) sb_view_forget(to);
  if (!next_below(from, NULL) && !next_below(to, NULL)) return;
  for (Entry *entry = entries; entry < entries + count; entry++)
    if (!retarget(entry, from, to) && is_exchange) retarget(entry, to, from);
  qsort(entries, count, sizeof *entries, by_target);
  list_hidden();
}

/* The innermost place above a path. */
static const Entry *place_around(const char *path) {
  for (size_t length = strlen(path); length-- > 0;) {
    const Entry *entry = path[length] == '/' ? entry_at(path, length) : NULL;
    if (entry && entry->place && entry->place != SB_SHOW_LINK) return entry;
  }
  return NULL;
}

bool sb_view_is_stray(const SbFound *found) {
  struct stat status;
  if (!S_ISREG(found->status.st_mode) || found->status.st_nlink > 1) return false;
  for (const Entry *entry = entries; entry < entries + count; entry++)
    if (entry->inode == found->status.st_ino && entry->rule == SB_HIDE &&
        fstat(entry->ruled, &status) == 0 && status.st_dev == found->status.st_dev &&
        place_around(entry->target) == place_around(found->path))
      return true;
  return false;
}

/* The present path of a place's source, "" for the root. */
static bool find_source(const Entry *place, char real[PATH_MAX]) {
  if (place->source < 0 || sb_real_path(0, place->source, real)) return false;
  if (!real[1]) *real = '\0';
  return true;
}

/* Each place that shows the directory has rules of its own. */
void sb_view_move(const char *from, const char *to, bool is_exchange) {
  if (strcmp(from, to) == 0) return;
  char top[PATH_MAX], real[2][2 * PATH_MAX];
  const Entry *own = place_around(from);
  uint64_t done = own->id;
  size_t start = strlen(own->target);
  bool has_source = find_source(own, top);
  move_below(from, to, is_exchange);
  if (!has_source) return;
  snprintf(real[0], sizeof *real, "%s%s", top, from + start);
  snprintf(real[1], sizeof *real, "%s%s", top, to + start);
  SB_AUTO(sb_buffer_free)
  SbBuffer moves = {0}; /* pairs of names, since moving reorders the table */
  for (const Entry *place = entries; place < entries + count; place++) {
    if (place->id == done || !find_source(place, top) || !is_below(real[0], top) ||
        !is_below(real[1], top))
      continue;
    char *both;
    int size = asprintf(&both, "%s%s%c%s%s", place->target, real[0] + strlen(top), '\0',
                        place->target, real[1] + strlen(top));
    if (size < 0) abort();
    if (place_around(both) == place && !sb_buffer_append(&moves, both, (size_t)size + 1)) abort();
    free(both);
  }
  for (size_t at = 0, middle; at < moves.end; at = middle + strlen(moves.data + middle) + 1) {
    middle = at + strlen(moves.data + at) + 1;
    move_below(moves.data + at, moves.data + middle, is_exchange);
  }
}

/* A rule is on a name, so it cannot hold where another spelling leads to the same file. */
static bool ignores_case(const SbFound *found) {
  SB_AUTO(sb_found_close) SbFound other = {.file = -1};
  char *letter = stpcpy(other.path, found->path);
  while (letter > other.path && !isalpha((unsigned char)*letter))
    letter--;
  *letter ^= 'a' ^ 'A';
  return letter > other.path && sb_view_look(&other) == 0 &&
         other.status.st_ino == found->status.st_ino &&
         other.status.st_dev == found->status.st_dev &&
         (S_ISDIR(other.status.st_mode) || other.status.st_nlink == 1);
}

static bool add_rule(const SbRecord *record) {
  static const char STRICTNESS[] = {SB_PIN, SB_READ_ONLY, SB_SUBSTITUTE, SB_HIDE, '\0'};
  if (!strchr(STRICTNESS, record->letter)) return errno = EINVAL, false;
  SB_AUTO(sb_found_close) SbFound found = {.file = -1};
  snprintf(found.path, sizeof found.path, "%s", record->target);
  Entry *entry = entry_at(found.path, strlen(found.path));
  char earlier = '\0';
  if (entry) earlier = entry->rule, entry->rule = '\0'; /* to see the file itself */
  int failure = sb_view_look(&found);
  if (entry) entry->rule = earlier;
  if (failure == ENOENT || failure == ENOTDIR || failure == ELOOP) return true;
  if (!failure && ignores_case(&found)) return errno = EOPNOTSUPP, false;
  if (record->letter == SB_HIDE &&
      (failure || found.status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
    sb_view_may_hide_programs = true;
  entry = insert(record->target);
  sb_close(&entry->ruled);
  if (!sb_can_keep(4)) sb_found_close(&found); /* the rule then holds by its name alone */
  entry->ruled = found.file;
  entry->inode = found.file < 0 ? 0 : found.status.st_ino;
  found.file = -1;
  if (entry->rule && strchr(STRICTNESS, entry->rule) > strchr(STRICTNESS, record->letter))
    return true;
  entry->rule = record->letter;
  bool shows_text = record->letter == SB_SUBSTITUTE;
  if (shows_text && entry->cover && strcmp(entry->cover, record->text) == 0) return true;
  free(entry->cover);
  entry->cover = shows_text ? need(strdup(record->text)) : NULL;
  if (shows_text) entry->id = ++last_id; /* which names the file that holds it */
  return true;
}

static bool add_place(const SbRecord *record) {
  const char *target = record->target[1] ? record->target : "";
  bool has_source = !strchr((char[]){SB_SHOW_EMPTY, SB_SHOW_TEXT, SB_SHOW_LINK, 0}, record->letter);
  int source =
      has_source ? sb_open_resolved(AT_FDCWD, record->text, O_PATH, RESOLVE_NO_SYMLINKS) : -1;
  if (has_source && source < 0) return false;
  Entry *entry = insert(target);
  sb_close(&entry->source);
  free(entry->text);
  entry->place = record->letter;
  entry->source = source;
  entry->text = need(strdup(has_source && !record->text[1] ? "" : record->text));
  /* As a mount needs a mount point. */
  const Entry *around = place_around(target);
  if (record->letter == SB_SHOW_EMPTY && around &&
      (around->place == SB_SHOW || around->place == SB_SHOW_WRITABLE))
    sb_view_may_hide_programs = true;
  if (around && is_writable(around))
    make_way(around->source, strlen(around->target), entry, strlen(target));
  return true;
}

static bool begin(void) {
  char real[PATH_MAX];
  entries = need(malloc(GROWTH * sizeof *entries));
  sb_remove_tree(AT_FDCWD, "view", true);
  if (mkdir("view", S_IRWXU) != 0 || mkdir("view/root", ACCESSPERMS & ~(S_IWGRP | S_IWOTH)) != 0 ||
      !realpath("view/root", real) || !add_place(&(SbRecord){SB_SHOW, "/", real}))
    return false;
  entries->place = SB_SHOW_EMPTY;
  skeleton = entries->source;
  return (covers = open("view", O_PATH | O_CLOEXEC)) >= 0;
}

/* A mount would go along when the host renames its file, as an editor does to keep a backup. */
static void follow_renames(void) {
  for (size_t i = 0; i < count; i++) {
    char real[PATH_MAX], path[PATH_MAX];
    const Entry *entry = entries + i;
    if (entry->ruled < 0 || entry->place || sb_real_path(0, entry->ruled, real) ||
        sb_view_name(real, path) || !*path || entry_at(path, strlen(path)))
      continue;
    add_rule(&(SbRecord){entry->rule, path, entry->cover ? entry->cover : ""});
  }
}

/* The host looks for a rule's files by the name of the place's source. */
static bool is_in_place(const SbRecord *record) {
  const Entry *entry = entry_at(record->target, strlen(record->target));
  struct stat held, named;
  if (!entry || entry->source < 0 || fstat(entry->source, &held) != 0 || !S_ISDIR(held.st_mode))
    return true;
  return (stat(record->text, &named) == 0 && held.st_ino == named.st_ino &&
          held.st_dev == named.st_dev) ||
         (errno = ESTALE, false);
}

const char *sb_view_add(const char *records, size_t size) {
  if (!entries && !begin()) return "/";
  const char *end = records + size, *failed = NULL;
  follow_renames();
  for (SbRecord record; !failed && sb_record_next(&records, end, &record);) {
    if (record.letter == SB_VERIFY)
      failed = is_in_place(&record) ? NULL : record.text;
    else if (!(isupper((unsigned char)record.letter) ? add_place : add_rule)(&record))
      failed = record.target;
  }
  if (failed || records != end) return failed ? failed : (errno = EINVAL, "a path");
  list_hidden();
  return NULL;
}
