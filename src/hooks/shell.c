/* SPDX-License-Identifier: BSD-3-Clause */
/* Runs one hook in bash. The helper's only thread. */
#include "shell.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "moonlane/util/clock.h"
#include "moonlane/util/process.h"
#include "moonlane/util/word.h"

#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
#define MASK "(hidden)" /* shorter than anything that it replaces */
#define POLL_INTERVAL_MS 5

/* The command comes on standard input, since every user can read a process's arguments. */
static const char script[] =
	"INTERFACE=$1 CONFIG_FILE=$2; hook=$(</dev/stdin); exec </dev/null; "
	"if [[ $3 ]]; then export MOONLANE_TUNNEL=$1 MOONLANE_PORT=$3 MOONLANE_MARK=$4; "
	"wg() { local IFS=' '; case $* in "
	"\"show $MOONLANE_TUNNEL listen-port\") echo \"$MOONLANE_PORT\";; "
	"\"show $MOONLANE_TUNNEL fwmark\") echo \"$MOONLANE_MARK\";; "
	"*) command wg \"$@\";; esac; }; export -f wg; fi; "
	"run() (eval \"${hook//%i/$INTERFACE}\"); run";

void text_mask(char *text)
{
	char *out = text;

	while (*text) {
		size_t len = MAX(strspn(text, BASE64), 1);
		char next = text[len];
		bool secret;

		text[len] = '\0';
		secret = word_could_hold_key(text);
		text[len] = next;
		memmove(out, secret ? MASK : text, secret ? strlen(MASK) : len);
		out += secret ? strlen(MASK) : len;
		text += len;
	}
	*out = '\0';
}

/* Keeps the end. Returns the number of bytes read. */
static ssize_t output_read(struct shell *shell, int fd)
{
	char *output = shell->output;
	size_t used = strlen(output), half = sizeof(shell->output) / 2;
	ssize_t len;

	if (used == sizeof(shell->output) - 1) {
		/* The stump of a key might be too short to be recognised. */
		size_t cut = half + MIN(strspn(output + half, BASE64), half / 2);

		used -= cut;
		memmove(output, output + cut, used + 1);
	}
	len = read(fd, output + used, sizeof(shell->output) - 1 - used);
	for (ssize_t i = 0; i < len; i++, used++)
		if (!output[used])
			output[used] = '?';
	output[used] = '\0';
	return len;
}

/* A program that the hook has left running must neither block on the pipe nor get SIGPIPE. */
static void output_finish(struct shell *shell, int fd)
{
	struct pollfd writers = { .fd = fd };
	int waiting = 0, null;

	ioctl(fd, FIONREAD, &waiting);
	for (ssize_t len; waiting > 0 && (len = output_read(shell, fd)) > 0;)
		waiting -= (int)len;
	text_mask(shell->output);
	if (poll(&writers, 1, 0) > 0)
		return;
	null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	process_start("cat", (const char *[]){ "cat", NULL }, fd, null);
	if (null >= 0)
		close(null);
}

static void shell_wait(struct shell *shell, pid_t pid, int output)
{
	struct pollfd fds[] = { { output, POLLIN, 0 }, { shell->caller, POLLRDHUP, 0 } };
	uint64_t end = clock_boot() + shell->timeout * SECOND;
	const size_t room = sizeof(shell->failure);
	int status = 0;

	while (waitpid(pid, &status, WNOHANG) == 0) {
		poll(fds, ARRAY_SIZE(fds), POLL_INTERVAL_MS);
		if (fds[0].revents && output_read(shell, output) <= 0)
			fds[0].fd = -1;
		if (fds[1].revents)
			snprintf(shell->failure, room,
				 "was killed, as the daemon no longer waits for it");
		else if (clock_boot() > end)
			snprintf(shell->failure, room, "was killed after the HookTimeout of %u s",
				 shell->timeout);
		else
			continue;
		kill(-pid, SIGKILL);
		return;
	}
	if (WIFSIGNALED(status))
		snprintf(shell->failure, room, "was killed by signal %d", WTERMSIG(status));
	else if (WEXITSTATUS(status))
		snprintf(shell->failure, room, "exited with status %d", WEXITSTATUS(status));
}

bool shell_run(struct shell *shell, const struct hook_line *hook)
{
	const char *argv[] = { "bash",
			       shell->goes_on ? "+e" : "-e",
			       "-o",
			       "pipefail",
			       "-O",
			       "extglob",
			       "-c",
			       script,
			       "bash",
			       shell->tunnel,
			       shell->file,
			       shell->settings.port,
			       shell->settings.mark,
			       NULL };
	int input = memfd_create("hook", MFD_CLOEXEC), output[2] = { -1, -1 };
	pid_t pid;

	shell->failure[0] = shell->output[0] = '\0';
	if (input < 0 || pwrite(input, hook->command, hook->len, 0) != (ssize_t)hook->len ||
	    pipe2(output, O_CLOEXEC) != 0)
		pid = errno ? -errno : -ENOSPC;
	else
		pid = process_start(argv[0], argv, input, output[1]);
	if (input >= 0)
		close(input);
	if (output[1] >= 0)
		close(output[1]);
	if (pid < 0) {
		snprintf(shell->failure, sizeof(shell->failure), "could not be given to bash (%s)",
			 strerror(-pid));
	} else {
		shell_wait(shell, pid, output[0]);
		output_finish(shell, output[0]);
	}
	if (output[0] >= 0)
		close(output[0]);
	return !shell->failure[0];
}
