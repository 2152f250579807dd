/* `states THREADS ROUNDS SCRIPT`: runs the script in one new Lua state after another, on several
   threads at once. Afterwards the process must be as it was, or this says what changed. */
#include <dirent.h>
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_THREADS = 16, PATIENCE = 1000 };

static void *run_states(void *argument) {
  char **argv = argument;
  for (long round = strtol(argv[2], NULL, 10); round > 0; round--) {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    if (luaL_dofile(L, argv[3])) puts(luaL_tolstring(L, -1, NULL));
    lua_close(L);
  }
  return NULL;
}

static void run_threads(char **argv) {
  pthread_t threads[MAX_THREADS];
  long count = strtol(argv[1], NULL, 10) % MAX_THREADS;
  for (long i = 0; i < count; i++)
    pthread_create(&threads[i], NULL, run_states, argv);
  for (long i = 0; i < count; i++)
    pthread_join(threads[i], NULL);
  /* Not even a zombie may be left, though a slow child is reaped a moment after its state. */
  siginfo_t child;
  for (int i = 0; waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0; i++) {
    if (i == PATIENCE && puts("a child is left")) break;
    usleep(10000);
  }
}

static int count_descriptors(void) {
  int count = 0;
  DIR *directory = opendir("/proc/self/fd");
  while (directory && readdir(directory))
    count++;
  if (directory) closedir(directory);
  return count;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  struct sigaction before[NSIG] = {0}, after;
  for (int number = 1; number < SIGRTMIN - 2; number++)
    sigaction(number, NULL, &before[number]);
  run_threads(argv); /* libuv keeps a pipe of its own from its first use on */
  int descriptors = count_descriptors();
  run_threads(argv);
  for (int i = 0; count_descriptors() > descriptors; i++) {
    if (i == PATIENCE && puts("descriptors leaked")) break;
    usleep(10000);
  }
  for (int number = 1; number < SIGRTMIN - 2; number++)
    if (sigaction(number, NULL, &after) == 0 && after.sa_handler != before[number].sa_handler)
      printf("the handler of signal %d changed\n", number);
  puts("finished");
  return 0;
}
