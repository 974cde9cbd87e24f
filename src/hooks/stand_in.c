/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Answers wg(8) for PreDown when the daemon does not. The helper's only thread.
 *
 * A kill switch names its rule by `wg show %i fwmark`, and could not be undone after a crash.
 */
#include "stand_in.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "moonlane/util/unix_socket.h"
#include "save.h"

#define PORT_KEY "\nlisten_port="

static bool hook_has(const struct hook_line *hook, const char *text)
{
	return memmem(hook->command, hook->len, text, strlen(text));
}

bool stand_in_is_wanted(const struct hook_line *hook)
{
	return hook->kind == HOOK_PRE_DOWN && hook_has(hook, "wg show ") &&
	       (hook_has(hook, "fwmark") || hook_has(hook, "listen-port")) &&
	       !hook_has(hook, "showconf") && !hook_has(hook, "wg-quick");
}

static unsigned long setting_find(const char *answer, const char *key)
{
	const char *line = strstr(answer, key);

	return line ? strtoul(line + strlen(key), NULL, 10) : 0;
}

/* The two lines follow the hooks, each of whose lines starts with a digit. */
void stand_in_prepare(const char *tunnel, struct record *record)
{
	char *answer = daemon_ask(tunnel), *text;
	const char *old = strstr(record->text, PORT_KEY);
	size_t len = old ? (size_t)(old - record->text) : strlen(record->text) - 1;

	if (answer &&
	    asprintf(&text, "%.*s" PORT_KEY "%lu\nfwmark=%lu\n", (int)len, record->text,
		     setting_find(answer, PORT_KEY + 1), setting_find(answer, "\nfwmark=")) >= 0) {
		free(record->text);
		record->text = text;
	}
	free(answer);
}

/* wg(8) first opens a connection that sends nothing. */
__attribute__((noreturn)) static void requests_serve(int listener, const char *settings)
{
	struct pollfd waiting = { .fd = listener, .events = POLLIN };
	char request[256];

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGPIPE, SIG_IGN);
	while (poll(&waiting, 1, -1) > 0) {
		int client = accept(listener, NULL, NULL);

		if (client < 0)
			continue;
		if (read(client, request, sizeof(request)) > 0)
			dprintf(client, "%serrno=0\n\n", settings);
		close(client);
	}
	_exit(EXIT_FAILURE);
}

pid_t stand_in_start(const char *tunnel, const struct record *record)
{
	const char *settings = strstr(record->text, PORT_KEY);
	int listener = settings ? unix_listen(wg_path(tunnel).text) : -1;
	pid_t process;

	if (listener < 0)
		return 0;
	process = fork();
	if (!process)
		requests_serve(listener, settings + 1);
	close(listener);
	if (process < 0)
		unlink(wg_path(tunnel).text);
	return MAX(process, 0);
}

void stand_in_stop(const char *tunnel, pid_t process)
{
	if (!process)
		return;
	unlink(wg_path(tunnel).text);
	kill(process, SIGKILL);
	waitpid(process, NULL, 0);
}
