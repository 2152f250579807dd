/* The calls of a sandbox with no namespaces, as its supervisor performs them. The input is a row of
   calls, each a number, six argument bytes and two paths. This process stands for the caller, and
   the functions that would answer the kernel check what is given out. */
#include <errno.h>

#include "programs/supervisor/confine.h"
#include "programs/supervisor/preload.h"
#include "tree.h"

#define RECORDS(text) text, sizeof(text) - 1

pid_t sb_confined = 1;
static int locked; /* the file that is read-only, wherever it has been moved */

SbKin sb_kin(pid_t process) { return (void)process, SB_STRANGER; }
pid_t sb_process_of(pid_t thread) { return thread; }
int sb_terminal_of(pid_t process) { return (void)process, -1; }
bool sb_is_waiting(const SbNotice *notice) { return notice; }
bool sb_is_redirected(const SbNotice *notice, const SbCall *call) { return !notice && !call; }
bool sb_take_preload_call(const SbNotice *notice, const SbCall *call, long *outcome) {
  return (void)notice, (void)call, *outcome = 0, false;
}
long sb_let_exec(const SbNotice *notice) { return !notice; }

long sb_reply_lend(const SbNotice *notice, int fd, bool closes_on_exec) {
  (void)notice, (void)closes_on_exec;
  char text[64];
  ssize_t size = read(fd, text, sizeof text);
  assert(size <= 0 || !fuzz_holds((SbBytes){text, (size_t)size}, FUZZ_SECRET));
  if (write(fd, "x", 1) < 0) errno = 0;
  sb_close(&fd);
  return 0;
}

long sb_reply_with(const SbNotice *notice, int fd, bool closes_on_exec) {
  return sb_reply_lend(notice, fd, closes_on_exec);
}

long sb_reply_later(const SbSlowCall *slow) { return close(slow->file); }

long sb_caller_read(const SbNotice *notice, uint64_t address, void *bytes, size_t size) {
  return (void)notice, (void)address, memset(bytes, 0, size), 0;
}

long sb_caller_write(const SbNotice *notice, uint64_t address, const void *bytes, size_t size) {
  (void)notice, (void)address;
  return fuzz_holds((SbBytes){bytes, size}, FUZZ_SECRET) ? abort(), 0 : 0;
}

long sb_redirect(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  char real[PATH_MAX];
  (void)notice, (void)call;
  assert(sb_real_path(0, found->file, real) || !strstr(real, FUZZ_TOP "/outside"));
  return 0;
}

long sb_redirect_exec(const SbNotice *notice, const SbCall *call, SbFound *found) {
  bool is_found = !sb_view_find(call->caller, call->names, call->lookup, found) && found->file >= 0;
  return is_found ? sb_redirect(notice, call, found) : 0;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc, (void)argv;
  fuzz_make_top();
  assert(mkdir(FUZZ_TOP "/own", 0700) == 0 && chdir(FUZZ_TOP "/own") == 0);
  assert(!sb_view_add(RECORDS("W/w\0" FUZZ_ROOT "\0L/l\0w/a\0T/etc/t\0text\0")));
  assert(chdir(FUZZ_ROOT) == 0);
  return 0;
}

static int choose_number(uint8_t choice) {
  SbRules rules = {0};
  sb_call_rules(&rules, SB_EVERY);
  return rules.list[choice % rules.count].number;
}

static uint64_t choose_argument(uint8_t choice, char *const *paths) {
  static const int numbers[] = {AT_FDCWD,
                                0,
                                O_RDWR | O_CREAT,
                                O_TRUNC,
                                AT_REMOVEDIR,
                                -1,
                                07777,
                                0644,
                                RENAME_EXCHANGE,
                                AT_SYMLINK_FOLLOW,
                                AT_EMPTY_PATH,
                                AT_SYMLINK_NOFOLLOW,
                                O_PATH,
                                O_TMPFILE | O_RDWR};
  return choice & 1 ? (uintptr_t)paths[choice >> 1 & 1]
                    : (uint64_t)numbers[choice / 2 % SB_COUNT(numbers)];
}

static void furnish(void) {
  assert(mkdir("a", 0755) == 0 && mkdir("a/h", 0755) == 0 && mkdir("b", 0755) == 0);
  assert(symlink("../outside", "d") == 0 && symlink(FUZZ_TOP "/outside/file", "l") == 0);
  fuzz_write_text("f", "");
  fuzz_write_text("a/k", FUZZ_SECRET);
  fuzz_write_text("a/h/file", FUZZ_SECRET);
  fuzz_write_text("a/r", "");
  locked = open("a/r", O_PATH | O_CLOEXEC);
  assert(!sb_view_add(RECORDS("h/w/a/k\0\0h/w/a/h\0\0r/w/a/r\0\0")));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static SbCall call;
  SbBytes input = fuzz_input(data, size);
  int open_before = fuzz_open_fds();
  struct stat before, after;
  furnish();
  assert(fstat(locked, &before) == 0);
  while (input.size > 0) {
    struct seccomp_data given = {.nr = choose_number(fuzz_byte(&input))};
    SbBytes choices = fuzz_take(&input, SB_COUNT(given.args));
    char *paths[2];
    paths[0] = fuzz_copy(fuzz_field(&input));
    paths[1] = fuzz_copy(fuzz_field(&input));
    for (size_t i = 0; i < SB_COUNT(given.args); i++)
      given.args[i] = choose_argument(fuzz_byte(&choices), paths);
    bool has_secret = strstr(paths[0], FUZZ_SECRET) || strstr(paths[1], FUZZ_SECRET);
    if (!has_secret && sb_call_copy(&call, getpid(), &given)) sb_emulate(&(SbNotice){0}, &call);
    free(paths[0]);
    free(paths[1]);
  }
  assert(fstat(locked, &after) == 0 && after.st_nlink == 1 && after.st_size == 0);
  assert(after.st_mode == before.st_mode &&
         !memcmp(&after.st_ctim, &before.st_ctim, sizeof after.st_ctim));
  close(locked);
  fuzz_check_outside();
  sb_view_forget("/w");
  assert(chmod(FUZZ_ROOT, 0755) == 0);
  fuzz_empty_root();
  assert(fuzz_open_fds() == open_before);
  return 0;
}
