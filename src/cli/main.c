/* SPDX-License-Identifier: BSD-3-Clause */
/* The program's entry, and its table of commands. Main thread. */
#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "moonlane/cli/cli.h"
#include "moonlane/util/log.h"

static const struct cli_command commands[] = {
	{ "run", "Run the gateway, in the foreground", command_run },
	{ "reload", "Apply the configuration files to the running gateway", command_reload },
	{ "show", "Show ports, tunnels, peers, drops and load", command_show },
	{ "top", "Show the same live, with rates", command_top },
	{ "health", "Exit 0 only while the gateway forwards and its links are up", command_health },
	{ "call", "Start a handshake with every peer", command_call },
	{ "doctor", "Say what is wrong with the host or a peer, and the remedy", command_doctor },
	{ "capture", "Write clear, encrypted or dropped packets as pcapng", command_capture },
	{ "guard", "Keep the tunnels' traffic in until the daemon runs", command_guard },
	{ "down", "Remove the guards and interfaces that a stopped daemon has left", command_down },
	{ "check", "Validate the configuration files", command_check },
	{ "nic", "Show the PCI NICs, and move them to vfio-pci and back", command_nic },
	{ "genkey", "Print a new private key", command_genkey },
	{ "pubkey", "Read a private key from standard input, print its public key",
	  command_pubkey },
	{ "genpsk", "Print a new preshared key", command_genpsk },
	{ "bench", "Measure the speed of this machine", command_bench },
	{ "model", "Project the rate for so many cores, or the cores for a rate", command_model },
	{ "gen", "Load any WireGuard gateway, and measure it", command_gen },
	{ 0 },
};

int main(int argc, char **argv)
{
	const struct cli_call call = {
		.name = "moonlane",
		.summary = "A WireGuard site-to-site gateway on DPDK; --version prints its version",
		.words = argv + 1,
		.word_count = argc - 1,
	};

	if (argc < 1)
		return EXIT_USAGE;
	if (argc > 1 && strcmp(argv[1], "--version") == 0) {
		puts("moonlane " MOONLANE_VERSION);
		cli_exit(EXIT_SUCCESS);
	}
	if (sodium_init() < 0) {
		log_error("libsodium cannot start; it needs getrandom(2) or /dev/urandom");
		return EXIT_FAILURE;
	}
	cli_exit(cli_dispatch(&call, commands));
}
