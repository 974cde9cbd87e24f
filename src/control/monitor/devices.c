/* SPDX-License-Identifier: BSD-3-Clause */
/* Polls the link state and the error counters of the ports' devices. Control thread. */
#include "devices.h"

#include "moonlane/device/device.h"

void devices_poll(struct devices *devices, const struct state *state, const struct config *config,
		  struct kernel *kernel)
{
	for (unsigned int id = 0; id < state->port_count; id++) {
		struct device_status status = device_status(state->ports[id].device);

		if (!devices->polled || status.link_up != devices->ports[id].link_up) {
			kernel_port_carrier(kernel, id, status.link_up);
			if (log_admit(&devices->logs[id]))
				log_line(status.link_up ? LOG_INFO : LOG_WARNING, "%s: link is %s",
					 config->ports[id].name, status.link_up ? "up" : "down");
		}
		devices->ports[id] =
			(struct device_report){ status.link_up, status.mbps, status.rx_missed,
						status.rx_errors, status.tx_errors };
	}
	devices->polled = true;
}
