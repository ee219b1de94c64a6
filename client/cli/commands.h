// Each command gets the words after its name, and returns the status to exit with.
#pragma once

int tw_status_command(char **words);
int tw_plan_command(char **words);
int tw_check_command(char **words);
