// Each command gets the words after its name, and returns the status to exit with.
#pragma once

int tw_status_command(char **words);
