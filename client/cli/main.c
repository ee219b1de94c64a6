// The `tensorwire` command.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "client/cli/run.h"
#include "core/log.h"
#include "proto/keys.h"

static const char HELP[] =
    "Usage: tensorwire run [--plan [PLAN OPTION]...] PROGRAM [ARGUMENT]...\n"
    "       tensorwire plan -m FILE --rpc WORKERS [PLAN OPTION]... [MODEL OPTION]... [--json]\n"
    "       tensorwire status --rpc WORKERS [--watch] [--json]\n"
    "       tensorwire check --rpc WORKERS [--quick] [--json]\n"
    "       tensorwire drain [--undo] WORKER\n"
    "       tensorwire health [--json] [PID]\n"
    "       tensorwire keygen [--add] [FILE]\n"
    "       tensorwire --help | --version\n"
    "\n"
    "run      Starts llama.cpp, or any program linked to a shared ggml, with workers as its devices.\n"
    "         Name the workers with the program's --rpc flag, or in TENSORWIRE_RPC.\n"
    "         With --plan, first splits the model as plan would; the program's own flags win.\n"
    "plan     Measures the devices and links, and prints the fastest split with its llama.cpp flags.\n"
    "status   Shows each worker's version, devices, memory, clients, load, round trip and cache.\n"
    "         With --watch, keeps the table up to date.\n"
    "check    Runs ops on each remote device, and names those that differ from a local reference.\n"
    "         With --quick, tries one type of each op, and only small sizes.\n"
    "drain    Moves every client's work off a worker, and returns when it is safe to switch off.\n"
    "         With --undo, lets the worker take work again.\n"
    "health   Shows whether this user's clients on this machine are serving. Exits with 0 if so,\n"
    "         75 while one waits or rebuilds, and 69 if one has failed or there is none.\n"
    "keygen   Makes a cluster key in FILE (default: ~/.config/tensorwire/key).\n"
    "         With --add, puts a second key after the first, to rotate to.\n"
    "\n"
    "WORKERS is host:port,host:port or @FILE, a file with one worker a line.\n"
    "All but keygen and health take --key-file FILE, or --insecure for plain text, before any PROGRAM.\n"
    "\n"
    "Plan options:\n"
    "  --for decode|prompt       what to make fast (default: decode)\n"
    "  --workers-only            put no layers on this machine\n"
    "  --remeasure               ignore cached measurements\n"
    "\n"
    "Model options, as llama.cpp has them:\n"
    "  -m, --model FILE          a GGUF file, or the first of several\n"
    "  -c, --ctx-size N          tokens of context (default: 4096; 0 for the model's own)\n"
    "  -ub, --ubatch-size N      tokens in a micro-batch (default: 512)\n"
    "  -ctk, --cache-type-k T    the type of cached keys (default: f16)\n"
    "  -ctv, --cache-type-v T    the type of cached values (default: f16)\n"
    "  -t, --threads N           for this machine's CPU (default: its cores)\n"
    "  --shard FILE,...          more files of the model (llama.cpp 1.0)\n"
    "  --moe-cache-mib N         room for a cache of experts on each device (llama.cpp 1.0)\n"
    "  -lm, --load-mode MODE     only repeated among the flags printed (llama.cpp 1.0)\n"
    "  -sm, --split-mode layer   never split by tensor (default: whichever is faster)\n"
    "\n"
    "Environment:\n"
    "  TENSORWIRE_RPC            WORKERS, if --rpc is not given\n"
    "  TENSORWIRE_KEY_FILE       the cluster key\n"
    "  TENSORWIRE_TIMEOUT        seconds that a worker may be silent or away (default: 30)\n"
    "  TENSORWIRE_SPARES         WORKERS that may take over from one that stays away\n"
    "  TENSORWIRE_FAILOVER       seconds before another worker takes over from an absent one, or never\n"
    "                            (default: 10, or a third of the timeout if that is less)\n"
    "  TENSORWIRE_COMPUTE_TIMEOUT  seconds that one command may compute (default: no limit)\n"
    "  TENSORWIRE_RECOVERY       0 makes a lost worker an error at once (default: 1)\n"
    "  TENSORWIRE_CHECKPOINT     seconds between checkpoints (default: 2)\n"
    "  TENSORWIRE_JOURNAL        the most disk for what came since the last one (default: 4G)\n"
    "  TENSORWIRE_LOG            error, warn (the default), info or debug\n"
    "  TENSORWIRE_TRACE          a file to write a trace for Perfetto to\n"
    "  TENSORWIRE_ACTIVATIONS    f32 (the default, exact), f16 or q8_0, between workers\n"
    "\n"
    "Examples:\n"
    "  tensorwire run llama-server -m model.gguf --rpc gpu-box:50052,other-box:50052\n"
    "  tensorwire run --plan llama-server -m model.gguf -c 16384 --rpc @workers.txt\n"
    "  tensorwire run --plan llama serve -m model.gguf --rpc @~/workers.txt\n"
    "  tensorwire plan -m model.gguf --rpc gpu-box,other-box --for prompt\n"
    "  tensorwire status --rpc @workers.txt --watch\n"
    "  tensorwire check --rpc gpu-box\n"
    "  tensorwire drain gpu-box\n"
    "  tensorwire keygen\n";

static int misuse(const char *problem, const char *argument) {
    tw_log(TW_LOG_ERROR, "%s%s; see tensorwire --help", problem, argument);
    return TW_EXIT_USAGE;
}

static bool asks_for_help(const char *argument) {
    return argument && (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0);
}

static int run(char **arguments) {
    static tw_plan_option_texts texts;
    const char *plan = NULL, *insecure = NULL, *key_file = NULL;
    const tw_flag flags[] = {
        {"--plan", NULL, false, &plan},
        {"--for", NULL, true, &texts.goal},
        {"--workers-only", NULL, false, &texts.workers_only},
        {"--remeasure", NULL, false, &texts.remeasure},
        {"--insecure", NULL, false, &insecure},
        {"--key-file", NULL, true, &key_file},
        {0},
    };
    tw_error error;
    while (*arguments && (*arguments)[0] == '-' && strcmp(*arguments, "--") != 0) {
        if (!tw_find_flag(flags, *arguments)) {
            tw_error_set(&error, TW_INVALID, "before the program come only the options of run, not %s", *arguments);
            return misuse(error.message, ". The program's own flags, such as --rpc, follow its name");
        }
        if (!tw_take_flag(tw_find_flag(flags, *arguments), &arguments, &error)) {
            return misuse(error.message, "");
        }
    }
    arguments += *arguments && strcmp(*arguments, "--") == 0;
    if (!plan && (texts.goal || texts.workers_only || texts.remeasure)) {
        return misuse("--for, --workers-only and --remeasure go with --plan", "");
    }
    if (!*arguments) {
        return misuse("name a program to run", "");
    }
    tw_export_key_options(key_file, insecure != NULL);
    const int status = tw_run_program(arguments, plan ? &texts : NULL, &error);
    tw_log(TW_LOG_ERROR, "%s", error.message);
    return status;
}

static int keygen(char **arguments) {
    bool add = false;
    const char *named = NULL;
    for (; *arguments; arguments++) {
        if (strcmp(*arguments, "--add") == 0) {
            add = true;
        } else if ((*arguments)[0] == '-' || named) {
            return misuse("keygen does not take ", *arguments);
        } else {
            named = *arguments;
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

static const struct {
    const char *name;
    int (*act)(char **arguments);
} COMMANDS[] = {
    {"run", run},
    {"plan", tw_plan_command},
    {"status", tw_status_command},
    {"check", tw_check_command},
    {"drain", tw_drain_command},
    {"health", tw_health_command},
    {"keygen", keygen},
};

// After the name of a program, --help is that program's.
static bool wants_help(char **arguments, bool takes_program) {
    for (; *arguments && !(takes_program && ((*arguments)[0] != '-' || strcmp(*arguments, "--") == 0)); arguments++) {
        if (asks_for_help(*arguments)) {
            return true;
        }
    }
    return false;
}

int main(int argc, char **argv) {
    if (argc < 2 || asks_for_help(argv[1])) {
        fputs(HELP, argc < 2 ? stderr : stdout);
        return argc < 2 ? TW_EXIT_USAGE : EXIT_SUCCESS;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("tensorwire " TW_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < TW_COUNT(COMMANDS); i++) {
        if (strcmp(argv[1], COMMANDS[i].name) != 0) {
            continue;
        }
        if (wants_help(argv + 2, COMMANDS[i].act == run)) {
            fputs(HELP, stdout);
            return EXIT_SUCCESS;
        }
        return COMMANDS[i].act(argv + 2);
    }
    return misuse(strstr(argv[1], "llama") ? "to start a program, use tensorwire run " : "there is no command ",
                  argv[1]);
}
