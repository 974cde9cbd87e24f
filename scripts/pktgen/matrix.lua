-- SPDX-License-Identifier: BSD-3-Clause
-- Pktgen-DPDK: each of FRAMES, with each of FLOWS, at each of LOADS. See docs/benchmarking.md.
local home = debug.getinfo(1, "S").source:match("^@(.*/)") or "./"
package.path = home .. "lib/?.lua;" .. package.path
local run, trial = require("run"), require("trial")

run(home, { CSV = "matrix.csv" }, function(given, record)
	print(#given.frames * #given.flows * #given.loads .. " trials")
	for _, frame in ipairs(given.frames) do
		for _, flows in ipairs(given.flows) do
			for _, load in ipairs(given.loads) do
				record("matrix", trial.run(given, frame, flows, load))
			end
		end
	end
end)
