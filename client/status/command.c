#include "client/cli/commands.h"

int tw_status_command(char **words) { return words ? 1 : 2; }
