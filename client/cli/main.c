// The `tensorwire` command.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/commands.h"
#include "client/cli/run.h"
#include "core/log.h"
#include "proto/keys.h"

#define EXIT_USAGE 2

static const char HELP[] =
    "Usage: tensorwire run [--insecure] [--key-file FILE] PROGRAM [ARGUMENT]...\n"
    "       tensorwire keygen [--add] [FILE]\n"
    "       tensorwire --help | --version\n"
    "\n"
    "run      Starts llama.cpp, or any program linked to a shared ggml, with workers as its devices.\n"
    "         Name the workers with the program's --rpc flag, or in TENSORWIRE_RPC.\n"
    "keygen   Makes a cluster key in FILE (default: ~/.config/tensorwire/key).\n"
    "         With --add, puts a second key after the first, to rotate to.\n"
    "\n"
    "Environment:\n"
    "  TENSORWIRE_RPC          workers, as host:port,host:port\n"
    "  TENSORWIRE_KEY_FILE     the cluster key\n"
    "  TENSORWIRE_TIMEOUT      seconds of silence before a worker counts as lost (default: 30)\n"
    "  TENSORWIRE_LOG          error, warn (the default), info or debug\n"
    "  TENSORWIRE_TRACE        a file to write a trace for Perfetto to\n"
    "  TENSORWIRE_ACTIVATIONS  f32 (the default, exact), f16 or q8_0, between workers\n"
    "\n"
    "Example:\n"
    "  tensorwire run llama-server -m model.gguf --rpc gpu-box:50052,other-box:50052\n";

static int misuse(const char *problem, const char *word) {
    tw_log(TW_LOG_ERROR, "%s%s; see tensorwire --help", problem, word);
    return EXIT_USAGE;
}

static bool asks_for_help(const char *word) {
    return word && (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0);
}

static int run(char **words) {
    for (; *words && (*words)[0] == '-' && strcmp(*words, "--") != 0; words++) {
        if (strcmp(*words, "--insecure") == 0) {
            setenv("TENSORWIRE_INSECURE", "1", 1);
        } else if (strcmp(*words, "--key-file") == 0 && words[1]) {
            setenv("TENSORWIRE_KEY_FILE", *++words, 1);
        } else {
            return misuse("before the program come only --insecure and --key-file FILE, not ", *words);
        }
    }
    words += *words && strcmp(*words, "--") == 0;
    if (!*words) {
        return misuse("name a program to run", "");
    }
    tw_error error;
    const int status = tw_run_program(words, &error);
    tw_log(TW_LOG_ERROR, "%s", error.message);
    return status;
}

static int keygen(char **words) {
    bool add = false;
    const char *named = NULL;
    for (; *words; words++) {
        if (strcmp(*words, "--add") == 0) {
            add = true;
        } else if ((*words)[0] == '-' || named) {
            return misuse("keygen does not take ", *words);
        } else {
            named = *words;
        }
    }
    tw_error error;
    char path[PATH_MAX];
    bool created = true;
    if (!tw_key_path(path, named, &error) ||
        !(add ? tw_key_file_add(path, &error) : tw_key_file_create(path, &created, &error)) ||
        !(created || tw_fail(&error, TW_INVALID, "%s exists and is left as it is; --add adds a key to it", path))) {
        tw_log(TW_LOG_ERROR, "%s", error.message);
        return EXIT_FAILURE;
    }
    printf("%s %s; copy that file to every client and worker.\n", add ? "Added a key to" : "Made a key in", path);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs(HELP, stderr);
        return EXIT_USAGE;
    }
    if (asks_for_help(argv[1]) || asks_for_help(argv[2])) {
        fputs(HELP, stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("tensorwire " TW_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "run") == 0) {
        return run(argv + 2);
    }
    if (strcmp(argv[1], "status") == 0) {
        return tw_status_command(argv + 2);
    }
    return strcmp(argv[1], "keygen") == 0 ? keygen(argv + 2) : misuse("there is no command ", argv[1]);
}
