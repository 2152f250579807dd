#include "common/line_regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>

#include "common/needle.h"

enum { BASE_STEPS = 1000000, STEPS_PER_BYTE = 8, MIN_STACK = 32 * 1024, MAX_STACK = 32 << 20 };

typedef struct {
  pcre2_code *code;
  bool native;
} Program;

/* A character is a byte in a line that is not UTF-8, so that `.` also matches Latin-1. Either
   program may be missing: the pattern itself can rule one reading out. */
struct SbLineRegex {
  Program bytes, utf8;
  pcre2_match_data *found;
  pcre2_match_context *limits;
  pcre2_jit_stack *stack;
};

static Program compile(const char *pattern, size_t size, uint32_t flags, char *problem,
                       size_t room) {
  int error;
  size_t offset, native_size = 0;
  flags |= PCRE2_MULTILINE | PCRE2_USE_OFFSET_LIMIT | PCRE2_NEVER_BACKSLASH_C;
  pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, size, flags, &error, &offset, NULL);
  if (!code) {
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(error, reason, sizeof reason);
    snprintf(problem, room, "%s at byte %zu", (const char *)reason, offset);
  } else if (pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0) {
    pcre2_pattern_info(code, PCRE2_INFO_JITSIZE, &native_size);
  }
  return (Program){code, native_size > 0};
}

SbLineRegex *sb_line_regex_new(const char *pattern, size_t size, char *problem, size_t room) {
  snprintf(problem, room, "there is no memory for it");
  SbLineRegex *regex = calloc(1, sizeof *regex);
  if (!regex) return NULL;
  regex->utf8 = compile(pattern, size, PCRE2_UTF | PCRE2_MATCH_INVALID_UTF, problem, room);
  if (!regex->utf8.code || sb_is_ascii(pattern, size))
    regex->bytes = compile(pattern, size, PCRE2_NEVER_UTF, problem, room);
  regex->found = pcre2_match_data_create(1, NULL);
  regex->limits = pcre2_match_context_create(NULL);
  if (!(regex->utf8.code || regex->bytes.code) || !regex->found || !regex->limits) {
    sb_line_regex_free(regex);
    return NULL;
  }
  regex->stack = pcre2_jit_stack_create(MIN_STACK, MAX_STACK, NULL);
  pcre2_jit_stack_assign(regex->limits, NULL, regex->stack);
  pcre2_set_heap_limit(regex->limits, MAX_STACK / 1024);
  return regex;
}

void sb_line_regex_free(SbLineRegex *regex) {
  if (!regex) return;
  pcre2_code_free(regex->bytes.code);
  pcre2_code_free(regex->utf8.code);
  pcre2_match_data_free(regex->found);
  pcre2_match_context_free(regex->limits);
  pcre2_jit_stack_free(regex->stack);
  free(regex);
}

SbRegexOutcome sb_line_regex_match(SbLineRegex *regex, const SbSubject *subject, SbSpan *span) {
  bool as_utf8 = regex->utf8.code && (subject->is_utf8 || !regex->bytes.code);
  const Program *program = as_utf8 ? &regex->utf8 : &regex->bytes;
  pcre2_set_match_limit(regex->limits, BASE_STEPS + STEPS_PER_BYTE * subject->size);
  pcre2_set_offset_limit(regex->limits, subject->last);
  int outcome = (program->native ? pcre2_jit_match : pcre2_match)(
      program->code, (PCRE2_SPTR)subject->bytes, subject->size, subject->first,
      subject->goes_on ? PCRE2_NOTEOL : 0, regex->found, regex->limits);
  if (outcome < 0) return outcome == PCRE2_ERROR_NOMATCH ? SB_REGEX_NONE : SB_REGEX_GAVE_UP;
  const size_t *offsets = pcre2_get_ovector_pointer(regex->found);
  *span = (SbSpan){offsets[0], offsets[1] > offsets[0] ? offsets[1] : offsets[0]};
  return SB_REGEX_FOUND;
}
