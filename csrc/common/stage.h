/* Whole-or-nothing writes. New content goes to a stage, a file with no name, so a writer that fails
   or is killed leaves nothing behind. Both functions take what sb_place_find gave for the place as
   `found`, and give 0 or a failure. */
#ifndef SB_STAGE_H
#define SB_STAGE_H

#include "common/place.h"

/* Checks that the place can be written, and opens an empty stage for it. */
int sb_stage_open(const SbPlace *place, int found, int *stage);

/* Makes the stage the content of the place, which was found with SB_MAKE_PARENTS. The file is
   replaced where a new one can be all that the old one was, and otherwise overwritten. */
int sb_stage_commit(SbPlace *place, int found, int stage);

#endif
