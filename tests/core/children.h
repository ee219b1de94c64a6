// Child processes, for tests of races and of state that a process cannot undo.
#pragma once

#include "core/base.h"

// Runs `work` in `count` children that start together, and returns how many of them returned true. Aborts if any
// crashes. The children share the scratch folder.
int tw_run_children(int count, bool (*work)(int index));

// For a child: from now on keeps what the process logs, and counts the lines that hold `part`.
void tw_capture_log(void);
int tw_count_log_lines(const char *part);
