/* racer KIND GOOD BAD

   Makes one kind of call on the path GOOD, over and over, while another thread keeps turning that
   into BAD: in the call's own argument or, for KIND "link", by swapping a link. It goes on until
   it has seen both outcomes often. The spec then looks at what became of BAD. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *kind, *good, *bad;
static struct sockaddr_un address = {.sun_family = AF_UNIX};

static bool is(const char *name) { return strcmp(kind, name) == 0; }

static void put(const char *text) {
  volatile char *into = address.sun_path;
  while ((*into++ = *text++)) {
  }
}

static void *swap(void *unused) {
  for (unsigned turn = 0;; turn++) {
    if (is("link"))
      renameat2(AT_FDCWD, "one", AT_FDCWD, "other", RENAME_EXCHANGE);
    else
      put(turn % 2 ? bad : good);
    if (turn % 7 == 0) sched_yield();
  }
  return unused;
}

static bool attempt(const char *path) {
  char text[64];
  pid_t child;
  int status;
  if (is("chmod")) return chmod(path, 0700) == 0; /* half a path may be /tmp/ */
  if (is("exec"))
    return posix_spawn(&child, path, NULL, NULL, (char *[]){"echo", "-n", "", NULL}, NULL) == 0 &&
           waitpid(child, &status, 0) == child;
  int fd = is("connect") ? socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0)
                         : open(path, is("write") ? O_WRONLY | O_TRUNC : O_RDONLY);
  bool worked = is("connect") ? connect(fd, (void *)&address, sizeof address) == 0 : fd >= 0;
  ssize_t size = worked ? read(fd, text, sizeof text) : 0;
  if (size > 0) fwrite(text, 1, (size_t)size, stdout);
  close(fd);
  return worked;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  kind = argv[1], good = argv[2], bad = argv[3];
  put(is("link") ? "one" : good);
  unlink("one");
  unlink("other");
  if (is("link") && (symlink(good, "one") != 0 || symlink(bad, "other") != 0)) err(2, "symlink");
  int server = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
  if (is("connect") && bind(server, (void *)&address, sizeof address) != 0) err(2, "bind");
  if (is("connect") && listen(server, 8) != 0) err(2, "listen");
  pthread_create(&(pthread_t){0}, NULL, swap, NULL);
  for (int counts[2] = {0}, enough = is("exec") ? 20 : 100;
       counts[0] < enough || counts[1] < enough;) {
    counts[attempt(address.sun_path)]++;
    if (is("connect")) close(accept(server, NULL, NULL));
  }
  puts("raced");
  return 0;
}
