/* The files that image.cmake made, as read-only arrays. manual.h declares them. */
#include "firmware/embed.h"

  embed index_file, manual.index
  embed no_answer_text, no_answer.txt
