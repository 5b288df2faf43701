/* The entry point of hexcast and hexcast-run, which differ only in the cli_program that they pass to it. */
#ifndef HX_TOOLS_CLI_CLI_H
#define HX_TOOLS_CLI_CLI_H

#include "tools/cli/context.h"

/* Parses the command line, runs the command, prints its result, and returns the exit status. */
int cli_main(const cli_program *program, int argc, char **argv);

extern const cli_command cli_run_command, cli_bench_command, cli_train_command, cli_generate_tokens_command;

#endif
