/* The files that image.cmake made, as read-only arrays. files.h declares them. */
#include "firmware/embed.h"

  embed model_file, model.thimble
  embed prefix_file, system.prefix
  embed system_text, system.txt
