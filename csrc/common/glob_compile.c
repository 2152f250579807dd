/* Checks a glob, and expands its braces into plain alternatives. */
#include <stdlib.h>
#include <string.h>

#include "common/glob.h"
#include "common/glob_syntax.h"

enum { MAX_PATTERN = 16 * 1024, MAX_GROUPS = 64, MAX_ALTERNATIVES = 1024, MAX_PROGRAM = 1 << 20 };

static const char NO_MEMORY[] = "there is no memory for it";

static const char *skip_item(const char *at) {
  bool holds;
  if (*at == '[') return sb_glob_class(at, 0, &holds);
  if (*at == '\\') return at[1] && at[1] != '/' ? at + 2 : NULL;
  return at + 1;
}

static const char *check(const char *at) {
  int depth = 0, groups = 0;
  for (const char *next; *at; at = next) {
    next = skip_item(at);
    if (!next && *at == '\\') return "a \\ has nothing to escape; write \\\\ for a backslash";
    if (!next) return "a class is not of the form [abc], [a-z] or [!a]; write \\[ for a bracket";
    if (*at == '{' && ++groups > MAX_GROUPS) return "it has over 64 pairs of braces";
    depth += (*at == '{') - (*at == '}' && depth > 0);
  }
  return depth > 0 ? "a { is not closed; write \\{ for a brace" : NULL;
}

/* The ',' or '}' that ends the choice at `at`. */
static const char *choice_end(const char *at) {
  for (int depth = 0; depth > 0 || (*at != ',' && *at != '}'); at = skip_item(at))
    depth += (*at == '{') - (*at == '}');
  return at;
}

static const char *add_alternative(SbGlob *glob, const char *text) {
  size_t size = strlen(text);
  char flag = size > 0 && text[size - 1] == '/' ? SB_GLOB_DIRECTORIES : SB_GLOB_ANY_KIND;
  char *start = sb_buffer_reserve(&glob->program, size + sizeof "/*/a"), *out = start;
  if (!start) return NO_MEMORY;
  bool ends_in_stars = false;
  for (size_t length; *text; text += length + (text[length] == '/')) {
    length = strcspn(text, "/");
    if (length == 0 || (length == 1 && *text == '.')) continue;
    bool stars = length == 2 && memcmp(text, "**", 2) == 0;
    if (stars && ends_in_stars) continue;
    ends_in_stars = stars;
    if (length == 4 && memcmp(text, ".git", 4) == 0) glob->names_git = true;
    out = mempcpy(out, text, length);
    *out++ = '/';
  }
  if (ends_in_stars) out = mempcpy(out, "*/", 2);
  *out++ = flag;
  *out++ = '\0';
  glob->program.end += out - start;
  return sb_buffer_size(&glob->program) > MAX_PROGRAM ? "its braces expand to over 1 MiB" : NULL;
}

static const char *expand(SbGlob *glob, const char *text, int *count) {
  const char *open = text;
  while (*open && *open != '{')
    open = skip_item(open);
  if (!*open && ++*count > MAX_ALTERNATIVES) return "its braces give over 1,024 alternatives";
  if (!*open) return add_alternative(glob, text);

  const char *close = open, *problem = NULL;
  while (*close != '}')
    close = choice_end(close + 1);
  char *chosen = malloc(strlen(text));
  if (!chosen) return NO_MEMORY;
  char *middle = mempcpy(chosen, text, open - text);
  for (const char *choice = open + 1, *end; choice <= close && !problem; choice = end + 1) {
    end = choice_end(choice);
    stpcpy(mempcpy(middle, choice, end - choice), close + 1);
    problem = expand(glob, chosen, count);
  }
  free(chosen);
  return problem;
}

const char *sb_glob_compile(SbGlob *glob, const char *pattern, size_t size) {
  if (size > MAX_PATTERN) return "it is too long";
  if (strlen(pattern) != size) return "it holds a NUL byte";
  const char *problem = check(pattern);
  int count = 0;
  return problem ? problem : expand(glob, pattern, &count);
}

void sb_glob_free(SbGlob *glob) { sb_buffer_free(&glob->program); }
