/* SPDX-License-Identifier: BSD-3-Clause */
/* Takes one tunnel through its hooks; start reading here. The helper's only thread. */
#include "moonlane/hooks/helper.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "moonlane/util/log.h"
#include "moonlane/util/trust.h"
#include "save.h"
#include "shell.h"

#define OUTPUT_LINES_MAX 20
#define COMMAND_SHOWN 600 /* bytes */

struct helper {
	const struct config *config; /* moonlane.conf alone */
	int daemon;		     /* or -1 */
	struct hook_request request;
	char *file; /* the tunnel's */
	int lock;
	struct record record;
	bool was_up;  /* else its down hooks may well find nothing to undo */
	bool faulted; /* an error has been logged */
};

/* The tunnel's file as it is now. */
struct tunnel_file {
	struct config *config; /* NULL after an error */
	struct record record;
	char *messages;
};

__attribute__((format(printf, 3, 4))) static void say(struct helper *helper, enum reply_kind kind,
						      const char *format, ...)
{
	struct hook_reply reply = { .kind = (uint8_t)kind };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reply.text, sizeof(reply.text), format, arguments);
	va_end(arguments);
	helper->faulted |= kind == REPLY_ERROR;
	if (send(helper->daemon, &reply, sizeof(reply), MSG_NOSIGNAL) < 0)
		log_line(reply_priority(kind), "%s: %s", helper->request.tunnel, reply.text);
}

/* False if the daemon has hung up instead of doing it. */
static bool daemon_await(struct helper *helper, enum reply_kind kind)
{
	struct hook_reply reply = { .kind = (uint8_t)kind };
	struct hook_request again;

	return send(helper->daemon, &reply, sizeof(reply), MSG_NOSIGNAL) == sizeof(reply) &&
	       recv(helper->daemon, &again, sizeof(again), MSG_WAITALL) == sizeof(again) &&
	       memcmp(&again, &helper->request, sizeof(again)) == 0;
}

static bool record_check(struct helper *helper, int error)
{
	if (error < 0)
		say(helper, REPLY_ERROR, "cannot keep the record of its hooks in " HOOKS_DIR ": %s",
		    strerror(-error));
	return error >= 0;
}

static bool record_open(struct helper *helper)
{
	const char *tunnel = helper->request.tunnel;
	struct distrust distrust;

	if (asprintf(&helper->file, "%s/%s.conf", helper->config->tunnels_dir, tunnel) < 0) {
		helper->file = NULL;
		return record_check(helper, -ENOMEM);
	}
	helper->lock = record_lock(helper->config, tunnel);
	if (!record_check(helper, helper->lock))
		return false;
	distrust = path_distrust(record_directory(helper->config).text);
	if (distrust.text[0]) {
		say(helper, REPLY_ERROR, "no hook runs, as %s; let nobody but root change it",
		    distrust.text);
		return false;
	}
	if (!record_check(helper, record_read(helper->config, tunnel, &helper->record)))
		return false;
	helper->was_up = helper->record.text && helper->record.text[0] == RECORD_UP;
	return true;
}

static void record_close(struct helper *helper)
{
	free(helper->file);
	free(helper->record.text);
	if (helper->lock >= 0)
		close(helper->lock);
}

static bool record_advance(struct helper *helper, enum record_stage stage)
{
	return record_check(helper, record_write(helper->config, helper->request.tunnel,
						 &helper->record, stage));
}

static bool record_has(const struct record *record, enum hook_kind kind)
{
	for (struct hook_line hook = { 0 }; record_next(record, &hook);)
		if (hook.kind == kind)
			return true;
	return false;
}

static enum reply_kind reset_choose(const struct record *old, const struct record *new)
{
	return record_has(old, HOOK_PRE_UP) || record_has(old, HOOK_POST_UP) ||
			       record_has(new, HOOK_PRE_UP) || record_has(new, HOOK_POST_UP)
		       ? REPLY_RESET
		       : REPLY_HOLD;
}

static const char *const hook_names[] = { "PreUp", "PostUp", "PreDown", "PostDown" };

static void failure_report(struct helper *helper, const struct hook_line *hook, struct shell *shell)
{
	enum reply_kind kind =
		hook->kind <= HOOK_POST_UP || helper->was_up ? REPLY_ERROR : REPLY_WARNING;
	char *command = strndup(hook->command, hook->len), *rest = shell->output, *line;
	size_t lines = 0;

	if (command)
		text_mask(command);
	say(helper, kind, "%s of line %u %s: %.*s", hook_names[hook->kind], hook->line,
	    shell->failure, COMMAND_SHOWN, command ? command : "");
	free(command);
	for (const char *c = rest; *c; c++)
		lines += *c == '\n';
	while ((line = strsep(&rest, "\n")))
		if (lines-- <= OUTPUT_LINES_MAX && *line)
			say(helper, kind, "%s said: %s", hook_names[hook->kind], line);
}

/* Any line of PostUp may change the settings, and fail after it has used them. */
static bool settings_record(struct helper *helper)
{
	if (!record_has(&helper->record, HOOK_PRE_DOWN))
		return true;
	settings_note(helper->request.tunnel, &helper->record);
	return record_advance(helper, RECORD_STARTING);
}

/* Up hooks end at the first failure. Down hooks all run, so that each undoes what it can. */
static bool hooks_run(struct helper *helper, enum hook_kind kind)
{
	bool up = kind <= HOOK_POST_UP;
	struct shell shell = { .tunnel = helper->request.tunnel,
			       .file = helper->file,
			       .timeout = helper->config->hook_timeout,
			       .goes_on = !up && !helper->was_up,
			       .caller = up ? helper->daemon : -1 };

	if (kind == HOOK_PRE_DOWN)
		shell.settings = settings_recall(&helper->record);
	for (struct hook_line hook = { 0 }; record_next(&helper->record, &hook);) {
		ptrdiff_t place = hook.command - helper->record.text;
		bool failed;

		if (hook.kind != kind)
			continue;
		say(helper, REPLY_INFO, "running %s of line %u", hook_names[kind], hook.line);
		failed = !shell_run(&shell, &hook);
		if (failed)
			failure_report(helper, &hook, &shell);
		if ((kind == HOOK_POST_UP && !settings_record(helper)) || (up && failed))
			return false;
		hook.command = helper->record.text + place; /* the text may have moved */
	}
	return true;
}

static void pre_down(struct helper *helper)
{
	if (!record_has(&helper->record, HOOK_PRE_DOWN) ||
	    helper->record.text[0] == RECORD_STOPPING)
		return;
	hooks_run(helper, HOOK_PRE_DOWN);
	record_advance(helper, RECORD_STOPPING);
}

static bool post_down(struct helper *helper)
{
	hooks_run(helper, HOOK_POST_DOWN);
	return record_check(helper, record_erase(helper->config, helper->request.tunnel));
}

static void file_load(const struct helper *helper, struct tunnel_file *file)
{
	size_t sizes[2];
	FILE *hooks = open_memstream(&file->record.text, &sizes[0]);
	FILE *report = open_memstream(&file->messages, &sizes[1]);
	bool whole = hooks && report && fputc(RECORD_STARTING, hooks) != EOF;

	if (whole)
		file->config = config_load_tunnel(helper->config->path, helper->request.tunnel,
						  hooks, report);
	whole = whole && !ferror(hooks);
	if (hooks && fclose(hooks) != 0)
		whole = false;
	if (report)
		fclose(report);
	if (!whole) {
		config_free(file->config);
		file->config = NULL;
	}
}

/* Passes on the errors among the lines. */
static void errors_say(struct helper *helper, enum reply_kind kind, const char *lead, char *lines)
{
	bool said = false;

	for (char *line; (line = strsep(&lines, "\n"));) {
		if (!*line || strstr(line, ": warning: "))
			continue;
		say(helper, kind, "%s%s", lead, line);
		said = true;
	}
	if (!said)
		say(helper, kind, "%sout of memory", lead);
}

static bool tunnel_up(struct helper *helper, struct tunnel_file *file)
{
	const struct record none = { 0 };

	file_load(helper, file);
	pre_down(helper);
	if (!daemon_await(helper,
			  reset_choose(&helper->record, file->config ? &file->record : &none)) ||
	    !post_down(helper))
		return false;
	if (!file->config) {
		errors_say(helper, REPLY_ERROR, "", file->messages);
		return false;
	}
	if (!config_has_hooks(file->config->tunnels))
		return daemon_await(helper, REPLY_CONFIGURE);
	free(helper->record.text);
	helper->record = file->record;
	file->record = none;
	return record_advance(helper, RECORD_STARTING) && hooks_run(helper, HOOK_PRE_UP) &&
	       daemon_await(helper, REPLY_CONFIGURE) && settings_record(helper) &&
	       hooks_run(helper, HOOK_POST_UP) && record_advance(helper, RECORD_UP);
}

static void file_save(struct helper *helper, struct tunnel_file *file)
{
	char *messages = NULL;
	FILE *report;
	size_t size;
	bool saved;

	if (access(helper->file, F_OK) != 0)
		return;
	file_load(helper, file);
	if (!file->config)
		errors_say(helper, REPLY_WARNING, "nothing is saved: ", file->messages);
	if (!file->config || !file->config->tunnels->save)
		return;
	report = open_memstream(&messages, &size);
	saved = report && tunnel_save(file->config, report);
	if (report)
		fclose(report);
	if (saved)
		say(helper, REPLY_INFO, "saved");
	else
		errors_say(helper, REPLY_ERROR, "SaveConfig has failed: ", messages);
	free(messages);
}

static bool tunnel_down(struct helper *helper, struct tunnel_file *file)
{
	pre_down(helper);
	file_save(helper, file);
	return daemon_await(helper, reset_choose(&helper->record, &helper->record)) &&
	       post_down(helper);
}

/* As under wg-quick; and no hook is to speak to systemd in the daemon's name. */
static void environment_prepare(void)
{
	setenv("LC_ALL", "C", 1);
	unsetenv("NOTIFY_SOCKET");
	unsetenv("WATCHDOG_PID");
	unsetenv("WATCHDOG_USEC");
}

bool helper_serve(const char *config_path, int connection)
{
	struct helper helper = { .daemon = connection, .lock = -1 };
	struct hook_request *request = &helper.request;
	struct tunnel_file file = { 0 };
	struct config *config;
	bool done = false;

	if (recv(connection, request, sizeof(*request), MSG_WAITALL) != sizeof(*request) ||
	    request->tunnel[IFNAMSIZ - 1] || !interface_name_valid(request->tunnel)) {
		log_error("the helper has not got a request from the daemon");
		return false;
	}
	environment_prepare();
	helper.config = config = config_load(config_path, CONFIG_LOCATE, NULL);
	if (!config)
		say(&helper, REPLY_ERROR, "the helper cannot read %s; see `moonlane check`",
		    config_path);
	else if (record_open(&helper))
		done = request->up ? tunnel_up(&helper, &file) : tunnel_down(&helper, &file);
	if (done)
		send(connection, &(struct hook_reply){ .kind = REPLY_DONE },
		     sizeof(struct hook_reply), MSG_NOSIGNAL);
	record_close(&helper);
	config_free(file.config);
	free(file.record.text);
	free(file.messages);
	config_free(config);
	return done;
}

struct undo {
	const struct config *config;
	struct helper helpers[2 * TUNNELS_MAX];
	size_t count;
	bool failed;
};

static void undo_begin(void *context, const char *tunnel)
{
	struct undo *undo = context;
	struct helper helper = { .config = undo->config, .daemon = -1, .lock = -1 };

	/* A record that is rewritten may be listed again. */
	for (size_t i = 0; i < undo->count; i++)
		if (strcmp(undo->helpers[i].request.tunnel, tunnel) == 0)
			return;
	snprintf(helper.request.tunnel, IFNAMSIZ, "%s", tunnel);
	if (undo->count == ARRAY_SIZE(undo->helpers) || !record_open(&helper)) {
		undo->failed = true;
		record_close(&helper);
		return;
	}
	pre_down(&helper);
	undo->helpers[undo->count++] = helper;
}

bool helper_undo(const struct config *config, int (*between)(const struct config *config))
{
	struct undo undo = { .config = config };
	int error;

	environment_prepare();
	records_list(config, undo_begin, &undo);
	error = between ? between(config) : 0;
	for (size_t i = 0; i < undo.count; i++) {
		if (!error)
			post_down(&undo.helpers[i]);
		undo.failed |= undo.helpers[i].faulted;
		record_close(&undo.helpers[i]);
	}
	records_tidy(config);
	return !error && !undo.failed;
}
