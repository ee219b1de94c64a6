#include "client/plugin/application.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#include "client/health_file.h"
#include "core/file.h"
#include "core/text.h"

// ---- Servers

static bool is_listening(int fd) {
    int accepts = 0;
    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &accepts, &(socklen_t){sizeof accepts}) == 0 && accepts;
}

// Since 1.0, llama.cpp's chat program runs a server that only it talks to.
static bool is_llama_cli(void) {
    char words[PATH_MAX] = "";
    const long size = tw_read_text("/proc/self/cmdline", words, sizeof words);
    const char *name = program_invocation_short_name, *command = (long)strlen(words) < size ? strchr(words, 0) + 1 : "";
    return strcmp(name, "llama-cli") == 0 || (strcmp(name, "llama") == 0 && strcmp(command, "cli") == 0);
}

// A server is a program that listens on a socket. That covers llama-server and those that are built on bindings alike.
static bool is_server(void) {
    bool listens = false;
    DIR *folder = opendir("/proc/self/fd");
    for (const struct dirent *link; folder && !listens && (link = readdir(folder));) {
        uint64_t fd;
        listens = tw_parse_number(link->d_name, INT32_MAX, &fd) && is_listening((int)fd);
    }
    if (folder) {
        closedir(folder);
    }
    return listens && !is_llama_cli();
}

// ---- Signals. A program's handler usually just sets a flag, which it will not look at while it waits for us. So
// during an outage we put a handler of our own in front of it. A signal that has no handler ends the program anyway.

static const int STOPPING[] = {SIGINT, SIGTERM};
static struct sigaction own_actions[TW_COUNT(STOPPING)];
static atomic_int seen;

static void note_signal(int number, siginfo_t *info, void *context) {
    const struct sigaction *own = &own_actions[number == SIGTERM];
    seen = seen == SIGTERM ? SIGTERM : number;
    if (own->sa_flags & SA_SIGINFO) {
        own->sa_sigaction(number, info, context);
    } else {
        own->sa_handler(number);
    }
}

// A handler that the program installs meanwhile is left alone.
static void watch_signals(bool is_watching) {
    seen = 0;
    for (size_t i = 0; i < TW_COUNT(STOPPING); i++) {
        struct sigaction action;
        if (sigaction(STOPPING[i], NULL, &action) != 0) {
            continue;
        }
        const bool is_ours = action.sa_sigaction == note_signal;
        if (is_watching && !is_ours && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) {
            own_actions[i] = action;
            action.sa_sigaction = note_signal;
            action.sa_flags |= SA_SIGINFO;
            sigaction(STOPPING[i], &action, NULL);
        } else if (!is_watching && is_ours) {
            sigaction(STOPPING[i], &own_actions[i], NULL);
        }
    }
}

static int signal_seen(void) {
    return seen;
}

const tw_application tw_this_application = {is_server, watch_signals, signal_seen, tw_health_publish};
