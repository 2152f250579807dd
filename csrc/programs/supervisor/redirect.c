/* Some calls cannot be made for another process: exec, chdir, a watch, and an open for O_PATH. They
   go back to the kernel, with the host's path in place of the caller's where the two differ.

   This is for correctness, and holds no promise: a command can change the path again. Landlock
   then still refuses a program that is not in view, and the others give no content. It cannot leave
   out one that is hidden within the view, so there an exec is checked before its first instruction.
 */
#include <dirent.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/buffer.h"
#include "common/system.h"
#include "programs/supervisor/confine.h"

enum {
  RESTART = 513, /* the kernel's ERESTARTNOINTR */
  RED_ZONE = 128,
  STACK_ROOM = 512, /* below that, on even a goroutine's stack */
  FIRST_LINE = 256, /* as much of a script as the kernel reads */
  MAX_INTERPRETERS = 4,
  MAX_ARGUMENTS = 8192,
  MAX_REDIRECTED = 256,
  STOP_SECONDS = 10,
};

#if defined __x86_64__
typedef struct user_regs_struct Registers;
#define STACK(r) (r).rsp
#define ARGUMENT(r, i)                                                                             \
  *(unsigned long long *[]){&(r).rdi, &(r).rsi, &(r).rdx, &(r).r10, &(r).r8, &(r).r9}[i]
#define NUMBER(r) (r).orig_rax
#define RESULT(r) (r).rax
#elif defined __aarch64__
typedef struct user_regs_struct Registers;
#define STACK(r) (r).sp
#define ARGUMENT(r, i) (r).regs[i]
#define NUMBER(r) (r).regs[8]
#define RESULT(r) (r).regs[0]
#else /* sb_confine refuses to start */
typedef struct {
  uint64_t words[6];
} Registers;
#define STACK(r) (r).words[0]
#define ARGUMENT(r, i) (r).words[i]
#define NUMBER(r) (r).words[0]
#define RESULT(r) (r).words[0]
#endif

static struct Redirected {
  pid_t caller;
  uint64_t start, path; /* in its memory */
  SbBuffer bytes;
} redirected[MAX_REDIRECTED];

static bool put_in(pid_t caller, const struct Redirected *put) {
  return sb_transfer(caller, put->start, (void *)sb_buffer_bytes(&put->bytes),
                     sb_buffer_size(&put->bytes), true);
}

bool sb_is_redirected(const SbNotice *notice, const SbCall *call) {
  bool can_be = call->operation == SB_EXEC || call->operation == SB_CHDIR ||
                call->operation == SB_WATCH || (call->operation == SB_READ && call->flags & O_PATH);
  for (size_t i = 0; can_be && i < MAX_REDIRECTED; i++) {
    if (redirected[i].caller != call->caller) continue;
    redirected[i].caller = 0;
    if (redirected[i].path != notice->call.data.args[call->path_argument]) return false;
    /* Again, since a signal's handler may have used that part of the stack meanwhile. */
    if (sb_is_waiting(notice)) put_in(call->caller, redirected + i);
    return true;
  }
  return false;
}

/* What the caller is given: new arguments for a script, if any, and then texts. */
static struct {
  uint64_t pointers[2 * MAX_INTERPRETERS + MAX_ARGUMENTS];
  size_t pointer_count, relative_count; /* the first ones are offsets into `texts` */
  char texts[PATH_MAX + MAX_INTERPRETERS * FIRST_LINE];
  size_t size, path;
} patch;

static size_t add_text(const char *text) {
  size_t offset = patch.size;
  patch.size = (size_t)(stpcpy(patch.texts + offset, text) + 1 - patch.texts);
  return offset;
}

/* False if it has died. Until we have waited for that, its parent cannot. Another tracer that holds
   its threads can put off both an exec and its end, so we kill it, and then give up. */
static bool await_stop(pid_t caller, int *status) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  double deadline = sb_now() + STOP_SECONDS;
  bool is_killed = false;
  for (pid_t seen; (seen = waitpid(caller, status, __WALL | WNOHANG)) >= 0;) {
    if (seen > 0) return WIFSTOPPED(*status);
    sigtimedwait(&child, NULL, &(struct timespec){0, 10000000});
    bool is_closing = poll(&(struct pollfd){STDIN_FILENO, POLLRDHUP, 0}, 1, 0) > 0;
    if (sb_now() < deadline && !is_closing) continue;
    if (is_killed) break;
    if (is_closing) kill(sb_confined, SIGKILL); /* first, or it would report the command's end */
    kill(caller, SIGKILL);
    is_killed = true;
    deadline = sb_now() + 1;
  }
  return false;
}

/* Has the stopped caller make a call of mmap in place of its own. Gives the address, or 0. */
static uint64_t map_in(pid_t caller, Registers registers, size_t size) {
  const uint64_t arguments[] = {
      0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX, 0};
  for (size_t i = 0; i < SB_COUNT(arguments); i++)
    ARGUMENT(registers, i) = arguments[i];
  NUMBER(registers) = SYS_mmap;
  struct iovec all = {&registers, sizeof registers};
  uint64_t blocked, others = ~(UINT64_C(1) << (SIGTRAP - 1));
  int status;
  if (ptrace(PTRACE_GETSIGMASK, caller, sizeof blocked, &blocked) != 0) return 0;
  bool has_stepped = ptrace(PTRACE_SETSIGMASK, caller, sizeof others, &others) == 0 &&
                     ptrace(PTRACE_SETREGSET, caller, NT_PRSTATUS, &all) == 0 &&
                     ptrace(PTRACE_SINGLESTEP, caller, 0, 0) == 0 && await_stop(caller, &status) &&
                     WSTOPSIG(status) == SIGTRAP &&
                     ptrace(PTRACE_GETREGSET, caller, NT_PRSTATUS, &all) == 0;
  ptrace(PTRACE_SETSIGMASK, caller, sizeof blocked, &blocked);
  return has_stepped && (int64_t)RESULT(registers) > 0 ? RESULT(registers) : 0;
}

static bool apply(const SbCall *call) {
  static size_t next;
  Registers registers;
  struct iovec all = {&registers, sizeof registers};
  if (ptrace(PTRACE_GETREGSET, call->caller, NT_PRSTATUS, &all) != 0) return false;
  size_t table = patch.pointer_count * sizeof(uint64_t), size = table + patch.size;
  uint64_t start = size > STACK_ROOM ? map_in(call->caller, registers, size)
                                     : (STACK(registers) - RED_ZONE - size) & ~(uint64_t)15;
  for (size_t i = 0; i < patch.relative_count; i++)
    patch.pointers[i] += start + table;
  struct Redirected *put = redirected + next++ % MAX_REDIRECTED;
  sb_buffer_free(&put->bytes);
  *put = (struct Redirected){call->caller, start, start + table + patch.path, {0}};
  if (!sb_buffer_append(&put->bytes, patch.pointers, table) ||
      !sb_buffer_append(&put->bytes, patch.texts, patch.size) || !put_in(call->caller, put))
    put->path = 0; /* with no room, the call fails for a bad address */
  ARGUMENT(registers, call->path_argument) = put->path;
  if (table) ARGUMENT(registers, call->path_argument + 1) = start;
  return ptrace(PTRACE_SETREGSET, call->caller, NT_PRSTATUS, &all) == 0;
}

/* The caller is told to make its call again, and is stopped on the way for the change. */
static long restart_at(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  patch.path = patch.size;
  int failure = sb_real_path(0, found->file, patch.texts + patch.size), status;
  if (failure) return -failure;
  patch.size += strlen(patch.texts + patch.size) + 1;
  if (!sb_is_waiting(notice) || ptrace(PTRACE_SEIZE, call->caller, 0, 0) != 0) return -EPERM;
  ptrace(PTRACE_INTERRUPT, call->caller, 0, 0);
  bool is_caller = sb_is_waiting(notice);
  sb_reply(notice, -RESTART);
  if (!await_stop(call->caller, &status)) return SB_ANSWERED;
  if (is_caller) apply(call);
  long signal = status >> 16 ? 0 : WSTOPSIG(status);
  if (ptrace(PTRACE_DETACH, call->caller, 0, signal) != 0) /* it is being killed */
    await_stop(call->caller, &status);
  return SB_ANSWERED;
}

static bool is_shown(const char *real) {
  struct stat status;
  if (stat(real, &status) != 0) return errno == ENOENT; /* in memory, or deleted */
  SB_AUTO(sb_found_close) SbFound found = {.file = -1};
  return !sb_view_name(real, found.path) && !sb_view_look(&found) && !sb_view_is_stray(&found) &&
         found.status.st_ino == status.st_ino && found.status.st_dev == status.st_dev;
}

static bool maps_only_shown(pid_t process) {
  char real[PATH_MAX];
  snprintf(real, sizeof real, "/proc/%d/map_files", process);
  DIR *mappings = opendir(real);
  size_t count = 0, shown = 0;
  for (struct dirent *entry; mappings && (entry = readdir(mappings));) {
    if (*entry->d_name == '.') continue;
    ssize_t size = readlinkat(dirfd(mappings), entry->d_name, real, sizeof real - 1);
    real[size < 0 ? 0 : size] = '\0';
    count++;
    shown += size > 0 && size < PATH_MAX - 1 && is_shown(real);
  }
  if (mappings) closedir(mappings);
  return count > 0 && shown == count;
}

long sb_let_exec(const SbNotice *notice) {
  if (!sb_view_may_hide_programs) return SB_CONTINUE;
  pid_t caller = (pid_t)notice->call.pid, process = sb_process_of(caller);
  if (!sb_is_waiting(notice) ||
      ptrace(PTRACE_SEIZE, caller, 0, PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL) != 0)
    return -EPERM;
  sb_reply(notice, SB_CONTINUE);
  ptrace(PTRACE_INTERRUPT, caller, 0, 0); /* so that it also stops if the call fails */
  int status;
  /* A thread that succeeds takes its process's number. */
  if (!await_stop(caller, &status) &&
      (process <= 0 || process == caller || !await_stop(caller = process, &status)))
    return SB_ANSWERED;
  bool may_run = status >> 16 != PTRACE_EVENT_EXEC || maps_only_shown(caller);
  if (!may_run) kill(caller, SIGKILL);
  long signal = status >> 16 ? 0 : WSTOPSIG(status);
  if (!may_run || ptrace(PTRACE_DETACH, caller, 0, signal) != 0) await_stop(caller, &status);
  return SB_ANSWERED;
}

/* Whether the kernel would find the same file by this name. */
static bool is_same_on_host(pid_t caller, const SbName *name, const SbFound *found) {
  char path[PATH_MAX + sizeof(SbHandle)];
  struct stat status;
  if (found->is_nameless || !*name->path) return true;
  snprintf(path, sizeof path, "%s/%s",
           *name->path == '/' ? "" : sb_handle(caller, name->directory).text, name->path);
  int lookup = S_ISLNK(found->status.st_mode) ? AT_SYMLINK_NOFOLLOW : 0;
  return fstatat(AT_FDCWD, path, &status, lookup) == 0 && status.st_ino == found->status.st_ino &&
         status.st_dev == found->status.st_dev;
}

long sb_redirect(const SbNotice *notice, const SbCall *call, const SbFound *found) {
  if (is_same_on_host(call->caller, call->names, found)) return SB_CONTINUE;
  patch.size = patch.pointer_count = patch.relative_count = 0;
  return restart_at(notice, call, found);
}

/* Puts a script's interpreter, and any argument of it, before those so far. */
static bool read_interpreter(const SbFound *script, SbName *interpreter) {
  char line[FIRST_LINE] = "";
  SB_AUTO(sb_close) int file = open(sb_handle(0, script->file).text, O_RDONLY | O_CLOEXEC);
  if (read(file, line, sizeof line - 1) < 2 || memcmp(line, "#!", 2) != 0) return false;
  char *end = line + strcspn(line, "\n"), *name = line + 2 + strspn(line + 2, " \t");
  while (end > name && (end[-1] == ' ' || end[-1] == '\t'))
    end--;
  *end = '\0';
  char *gap = name + strcspn(name, " \t"), *argument = gap + strspn(gap, " \t");
  size_t count = *argument ? 2 : 1;
  *gap = '\0';
  if (!*name) return false;
  memmove(patch.pointers + count, patch.pointers, patch.relative_count * sizeof(uint64_t));
  patch.relative_count += count;
  patch.pointers[0] = add_text(name);
  if (count == 2) patch.pointers[1] = add_text(argument);
  *interpreter = (SbName){.directory = AT_FDCWD};
  memcpy(interpreter->path, name, strlen(name) + 1);
  return true;
}

/* The script's path takes the place of its first argument. */
static long add_arguments(const SbNotice *notice, const SbCall *call) {
  uint64_t *script = patch.pointers + patch.relative_count, address = call->values[0];
  script[0] = script[1] = 0;
  for (size_t count = 0; address && (count == 0 || script[count - 1]); count++) {
    if (count == MAX_ARGUMENTS) return -E2BIG;
    if (sb_caller_read(notice, address + count * sizeof *script, script + count, sizeof *script))
      return -EFAULT;
  }
  *script = notice->call.data.args[call->path_argument];
  for (patch.pointer_count = patch.relative_count; patch.pointers[patch.pointer_count++];) {
  }
  return 0;
}

long sb_redirect_exec(const SbNotice *notice, const SbCall *call, SbFound *found) {
  static SbName interpreter;
  const SbName *name = call->names;
  if (!*name->path || strcmp(name->path, "/proc/self/exe") == 0) return sb_let_exec(notice);
  patch.size = patch.pointer_count = patch.relative_count = 0;
  bool is_same = true;
  for (int depth = 0;; depth++, name = &interpreter) {
    int failure = sb_view_find(call->caller, name, depth ? 0 : call->lookup, found);
    if (failure || found->file < 0) return failure ? -failure : -ENOENT;
    if (!S_ISREG(found->status.st_mode) || faccessat(found->file, "", X_OK, AT_EMPTY_PATH) != 0)
      return -EACCES;
    is_same = is_same && is_same_on_host(call->caller, name, found);
    if (depth == MAX_INTERPRETERS || !read_interpreter(found, &interpreter)) break;
  }
  if (is_same) return sb_let_exec(notice);
  long failure = patch.relative_count ? add_arguments(notice, call) : 0;
  return failure ? failure : restart_at(notice, call, found);
}
