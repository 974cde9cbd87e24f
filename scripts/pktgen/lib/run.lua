-- SPDX-License-Identifier: BSD-3-Clause
-- What surrounds a measurement: its parameters, its CSV file, its errors and Pktgen's exit.
local settings = require("settings")
local trial = require("trial")

local COLUMNS = {
	"test", "frame", "size", "flows", "load", "seconds", "sent", "forwarded", "loss",
	"offered_mpps", "mpps", "gbps", "generator_limited",
}

local function cell(value)
	return math.type(value) == "float" and ("%.6g"):format(value) or tostring(value)
end

local function csv_open(path)
	local file, why = io.open(path, "w")
	if not file then
		error(("cannot write %s; set CSV to another file"):format(why), 0)
	end
	-- Each line is flushed, so that a run that is cut short leaves its results.
	return function(cells)
		if not (file:write(table.concat(cells, ","), "\n") and file:flush()) then
			error(("cannot write %s; is the disk full?"):format(path), 0)
		end
	end
end

local function measure(home, defaults, body)
	local given = settings.read(defaults)
	given.far_end = home .. "far-end"
	trial.prepare(given)
	local write = csv_open(given.csv)
	write(COLUMNS)
	body(given, function(test, row)
		local cells = {}
		row.test = test
		for i, name in ipairs(COLUMNS) do
			cells[i] = cell(row[name])
		end
		write(cells)
		print(("%-9s %4d bytes %4d flows %7.3f%%: %7.3f of %7.3f Mpps, %d lost%s"):format(
			test, row.frame, row.flows, row.load, row.mpps, row.offered_mpps,
			math.max(row.sent - row.forwarded, 0),
			row.generator_limited and " (Pktgen fell short of this load)" or ""))
	end)
	print("The results are in " .. given.csv)
end

-- Calls body(parameters, record), where record(test, row) keeps one result.
return function(home, defaults, body)
	pktgen.screen("off")
	local fine, why = pcall(measure, home, defaults, body)
	pktgen.stop("all")
	if fine then
		return pktgen.quit()
	end
	io.stderr:write("error: ", tostring(why), "\n")
	-- Pktgen's own exit always has status 0, and it alone would have restored the terminal.
	os.execute("stty sane 2>/dev/null")
	os.exit(1)
end
