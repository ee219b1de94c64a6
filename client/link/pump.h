// The thread that owns a link's socket.
#pragma once

// Runs until `argument`, a tw_link, has failed or is closed; then says goodbye and frees what was queued.
void *tw_pump_run(void *argument);
