#include "common/glob.h"

#include <string.h>

#include "common/glob_syntax.h"
#include "common/utf8.h"

enum { STRAY_BYTE = 0x110000 }; /* bytes that are not UTF-8 are characters above all others */

static uint32_t take_character(const char **at, size_t left) {
  const unsigned char *bytes = (const unsigned char *)*at;
  size_t length = bytes[0] < 0x80 ? 1 : sb_utf8_length(*at, left);
  *at += length ? length : 1;
  if (length <= 1) return length ? bytes[0] : STRAY_BYTE + bytes[0];
  uint32_t code = bytes[0] & (0xFFU >> (length + 1));
  for (size_t i = 1; i < length; i++)
    code = code << 6 | (bytes[i] & 0x3F);
  return code;
}

/* Gives 0 where the segment ends too soon. */
static uint32_t take_member(const char **at) {
  if (**at == '\\') ++*at;
  return **at && **at != '/' ? take_character(at, strnlen(*at, 4)) : 0;
}

const char *sb_glob_class(const char *at, uint32_t wanted, bool *holds) {
  bool negated = at[1] == '!' || at[1] == '^', listed = false;
  at += negated ? 2 : 1;
  do {
    if (at[0] == '[' && at[1] == ':') return NULL;
    uint32_t low = take_member(&at), high = low;
    if (low && at[0] == '-' && at[1] != ']') {
      at++;
      high = take_member(&at);
    }
    if (!low || high < low) return NULL;
    listed = listed || (low <= wanted && wanted <= high);
  } while (*at != ']');
  *holds = listed != negated;
  return at + 1;
}

/* Matches one item that is not a star, and moves past it on both sides. */
static bool match_item(const char **pattern, const char **name, const char *end) {
  if (**pattern == '?' || **pattern == '[') {
    uint32_t character = take_character(name, end - *name);
    bool holds = true;
    *pattern = **pattern == '?' ? *pattern + 1 : sb_glob_class(*pattern, character, &holds);
    return holds;
  }
  if (**pattern == '\\') ++*pattern;
  return *(*pattern)++ == *(*name)++;
}

static bool match_name(const char *pattern, const char *name, const char *end) {
  const char *after_star = NULL, *retry = NULL;
  while (name < end) {
    if (*pattern == '*') {
      after_star = ++pattern;
      retry = name;
      if (*pattern == '/') return true;
    } else if (!match_item(&pattern, &name, end)) {
      if (!after_star) return false;
      take_character(&retry, end - retry);
      pattern = after_star;
      name = retry;
    }
  }
  return pattern[strspn(pattern, "*")] == '/';
}

static const char *name_end(const char *name, const char *end) {
  const char *slash = memchr(name, '/', end - name);
  return slash ? slash : end;
}

/* The same method one level up: names are the characters and `**` is the star. */
static int match_alternative(const char *pattern, const char *path, size_t size) {
  const char *end = path + size, *name = path + 1, *after_star = NULL, *retry = NULL;
  bool directory = end[-1] == '/';
  for (;;) {
    bool spent = pattern[1] == '\0';
    if (strncmp(pattern, "**/", 3) == 0) {
      after_star = pattern += 3;
      retry = name;
    } else if (name >= end) {
      bool matches = spent && (directory || *pattern == SB_GLOB_ANY_KIND);
      bool below = directory && (after_star || !spent);
      return (matches ? SB_GLOB_MATCH : 0) | (below ? SB_GLOB_BELOW : 0);
    } else if (!spent && match_name(pattern, name, name_end(name, end))) {
      pattern = strchr(pattern, '/') + 1;
      name = name_end(name, end) + 1;
    } else if (after_star) {
      pattern = after_star;
      name = retry = name_end(retry, end) + 1;
    } else {
      return 0;
    }
  }
}

int sb_glob_test(const SbGlob *glob, const char *path, size_t size) {
  const char *at = sb_buffer_bytes(&glob->program), *end = at + sb_buffer_size(&glob->program);
  int verdict = 0;
  for (; at < end && size > 0; at += strlen(at) + 1)
    verdict |= match_alternative(at, path, size);
  return verdict;
}

int sb_glob_visit(const SbGlob *glob, const char *path, size_t size) {
  size_t bare = size - (size > 0 && path[size - 1] == '/');
  if (!glob->names_git && bare >= 5 && memcmp(path + bare - 5, "/.git", 5) == 0) return 0;
  return sb_glob_test(glob, path, size);
}
