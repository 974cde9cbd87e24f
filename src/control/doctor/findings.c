/* SPDX-License-Identifier: BSD-3-Clause */
/* What one run of `moonlane doctor` has found so far. Control thread. */
#include "findings.h"

#include <stdarg.h>

#define FINDINGS_MAX 200 /* of each gravity; the rest are only counted */

bool visit_tell(struct visit *visit, enum gravity gravity, const char *format, ...)
{
	static const char *const words[] = { "note", "warning", "fault" };
	char text[1024], *remedy = text;
	va_list arguments;

	if (visit->counts[gravity]++ >= FINDINGS_MAX)
		return true;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	strsep(&remedy, "\n");
	json_array_append_new(visit->findings,
			      json_pack("{ss ss* ss* ss ss*}", "gravity", words[gravity], "tunnel",
					visit->tunnel ? visit->tunnel->config->name : NULL, "peer",
					visit->peer ? visit->peer->config->name : NULL, "cause",
					text, "remedy", remedy));
	return true;
}
