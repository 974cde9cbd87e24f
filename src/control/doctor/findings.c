/* SPDX-License-Identifier: BSD-3-Clause */
/* What one run of `moonlane doctor` has found so far. Control thread. */
#include "findings.h"

#include <stdarg.h>

#define FINDINGS_MAX 200 /* of each severity; the rest are only counted */

bool finding_add(struct findings *findings, enum severity severity, const char *format, ...)
{
	static const char *const words[] = { "note", "warning", "fault" };
	char text[1024], *remedy = text;
	va_list arguments;

	if (findings->counts[severity]++ >= FINDINGS_MAX)
		return true;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	strsep(&remedy, "\n");
	json_array_append_new(findings->list,
			      json_pack("{ss ss* ss* ss ss*}", "gravity", words[severity], "tunnel",
					findings->tunnel ? findings->tunnel->config->name : NULL,
					"peer",
					findings->peer ? findings->peer->config->name : NULL,
					"cause", text, "remedy", remedy));
	return true;
}
