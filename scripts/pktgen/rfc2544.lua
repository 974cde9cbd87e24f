-- SPDX-License-Identifier: BSD-3-Clause
-- Pktgen-DPDK: RFC 2544's throughput, the highest rate that loses no frame, for each of FRAMES and
-- FLOWS. See docs/benchmarking.md.
local home = debug.getinfo(1, "S").source:match("^@(.*/)") or "./"
package.path = home .. "lib/?.lua;" .. package.path
local run, trial = require("run"), require("trial")

local LOWEST_LOAD = 0.01

-- Bisects until the bounds are within PRECISION per cent of each other. Returns the fastest trial
-- without loss, if there was one.
local function search(given, frame, flows, record)
	local low, high, load, best = 0, given.max_load, given.max_load, nil
	repeat
		local row = trial.run(given, frame, flows, load)
		record("search", row)
		if row.loss == 0 then
			low, best = load, row
		else
			high = load
		end
		load = (low + high) / 2
	until high - low <= high * given.precision / 100 or load < LOWEST_LOAD
	return best
end

run(home, { CSV = "rfc2544.csv", FLOWS = "1", DURATION = "60" }, function(given, record)
	for _, frame in ipairs(given.frames) do
		for _, flows in ipairs(given.flows) do
			local best = search(given, frame, flows, record)
			if best then
				record("zero-loss", best)
			else
				print(("%d bytes, %d flows: every load lost frames"):format(frame, flows))
			end
		end
	end
end)
