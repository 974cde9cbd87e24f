/* SPDX-License-Identifier: BSD-3-Clause */
/* Serves the socket through which the other commands reach the daemon. Control thread. */
#include <errno.h>
#include <limits.h>

#include "control/doctor/doctor.h"
#include "control/peer/standby.h"
#include "control/reload/reload.h"
#include "moonlane/util/server.h"
#include "report.h"

#define REQUEST_MAX 1024

static char *health_text(const struct health *health)
{
	return report_finish(
		json_pack("{ss?}", "problem", health->problem[0] ? health->problem : NULL));
}

/* A request is one line, and its answer one JSON object. */
static char *command_answer(void *context, char *request)
{
	if (!request)
		return report_finish(
			json_pack("{so}", "error",
				  json_sprintf("the command is over %d bytes, which is the limit",
					       REQUEST_MAX)));
	if (strcmp(request, "show") == 0)
		return report_text(context, true);
	if (strcmp(request, "top") == 0)
		return report_text(context, false);
	if (strcmp(request, "reload") == 0)
		return reload_files(context, false, false);
	if (strcmp(request, "reload dry-run") == 0)
		return reload_files(context, true, false);
	if (strcmp(request, "reload release") == 0)
		return reload_files(context, false, true);
	if (strcmp(request, "reload dry-run release") == 0)
		return reload_files(context, true, true);
	if (strcmp(request, "doctor") == 0)
		return doctor_text(context, NULL);
	if (strncmp(request, "doctor ", strlen("doctor ")) == 0)
		return doctor_text(context, request + strlen("doctor "));
	if (strcmp(request, "call") == 0)
		return standby_call(context);
	if (strcmp(request, "health") == 0)
		return health_text(&((struct control *)context)->health);
	return strdup("{\"error\": \"the daemon does not know this command\"}");
}

int commands_open(struct control *control)
{
	static const struct server_protocol protocol = { .terminator = "\n",
							 .request_max = REQUEST_MAX,
							 .answer = command_answer };
	char path[PATH_MAX];
	int error;

	snprintf(path, sizeof(path), "%s/" CONTROL_SOCKET, control->config->runtime_dir);
	error = server_open_path(control->loop, path, &protocol, control, &control->commands);
	if (error)
		log_error("cannot listen on %s: %s; choose %s RuntimeDir", path, strerror(-error),
			  error == -ENAMETOOLONG ? "a shorter" : "another");
	return error;
}
