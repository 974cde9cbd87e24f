-- SPDX-License-Identifier: BSD-3-Clause
-- Usage: lua5.4 pktgen_stand_in.lua SCRIPT. Runs a script against a stand-in for Pktgen-DPDK.
--
-- It has Pktgen's defaults and traps, and fails on whatever Pktgen would refuse, ignore or bend.
-- Time is made up. Port 0 has a 40 Gbit/s link to a gateway, whose output reaches port 1 and the
-- far end. Each start prints a line that describes the traffic. From the environment:
--   LAYOUT     of the statistics: 25.08 or 26.02
--   GATEWAY    the Mpps that the gateway forwards
--   GENERATOR  the Mpps that Pktgen can send
--   FAULT      "link" for one that is down, or "far-end" for one that does not run
local LAYOUT, FAULT = assert(os.getenv("LAYOUT")), os.getenv("FAULT")
local GATEWAY_PPS = tonumber(os.getenv("GATEWAY")) * 1e6
local GENERATOR_PPS = tonumber(os.getenv("GENERATOR") or 100) * 1e6
local OVERSHOOT, RING = 1.03, 1024

local clock, sending, ranged, proto, quit = 1000, false, false, "tcp", false
local single = { size = 64, rate = 100, count = 77 }
local ranges = {
	dst_mac = { start = "00:00:00:00:00:00" }, src_mac = { start = "own" },
	src_ip = { start = "192.168.0.1" }, dst_ip = { start = "192.168.1.1", inc = "0.0.0.1" },
	src_port = { start = 1234, inc = 1 }, dst_port = { start = 5678, inc = 1 },
	pkt_size = { start = 64 },
}
-- The counters do not start at zero, and Pktgen shows those of the last whole second.
local live, shown = { sent = 123456, forwarded = 654321 }, { sent = 123456, forwarded = 654321 }
local fresh = false

local function address(text)
	local a, b, c, d = text:match("^(%d+)%.(%d+)%.(%d+)%.(%d+)$")
	return (">I4"):unpack(string.char(tonumber(a), tonumber(b), tonumber(c), tonumber(d)))
end

-- How many values a field takes.
local function span(name)
	local range = ranges[name]
	if not tostring(range.inc or 0):find("[1-9]") then
		return 1
	end
	assert(name == "src_ip" and range.inc == "0.0.0.1", name .. " steps")
	assert(range.start == range.min)
	return address(range.max) - address(range.min) + 1
end

local function advance(seconds)
	local line = 40e9 / (8 * (ranges.pkt_size.start + 20))
	local asked = 40e9 / (8 * (single.size + 20)) * single.rate / 100
	local pps = sending and math.min(asked, line, GENERATOR_PPS) or 0
	local sent = math.floor(pps * seconds + 0.5)
	local forwarded = pps > GATEWAY_PPS and math.floor(GATEWAY_PPS * seconds) or sent
	if fresh and pps * 0.03 > RING then -- the burst that makes up for a slow start
		forwarded = math.max(forwarded - 1, 0)
	end
	fresh = false
	live.sent, live.forwarded = live.sent + sent, live.forwarded + forwarded
	if math.floor(clock + seconds) > math.floor(clock) then
		shown = { sent = live.sent, forwarded = live.forwarded }
	end
	clock = clock + seconds
end

local function one_of(value, ...)
	for _, allowed in ipairs({ ... }) do
		if value == allowed then
			return value
		end
	end
	error(("%q is not allowed here"):format(value), 2)
end

local function port_stats(port)
	-- The receiving card has no room for a tenth of the frames.
	local missed = shown.forwarded // 10
	local stats = port == "0" and { opackets = shown.sent, ipackets = 0, imissed = 0 } or
		{ opackets = 0, ipackets = shown.forwarded - missed, imissed = missed }
	return { [tonumber(one_of(port, "0", "1"))] = LAYOUT == "26.02" and { curr = stats } or stats }
end

-- Gives a function exactly that many arguments.
local function taking(count, body)
	return function(...)
		assert(select("#", ...) == count, "wrong number of arguments")
		return body(...)
	end
end

local function strict(library)
	return setmetatable(library, { __index = function(_, name) error("no " .. name, 2) end })
end

local range = {
	ip_proto = taking(2, function(port, name)
		proto = one_of(port, "0") and one_of(name, "udp", "tcp")
	end),
}
for name, field in pairs(ranges) do
	range[name] = taking(3, function(port, what, value)
		assert(one_of(port, "0") and not sending, "packets are built at the start")
		if name:find("_ip") then
			address(value)
		elseif name:find("_mac") then
			assert(value:match("^%x%x:%x%x:%x%x:%x%x:%x%x:%x%x$"))
		else
			assert(math.type(value) == "integer" and value >= 0 and value <= 65535)
		end
		assert(name ~= "pkt_size" or what == "inc" or value >= 64 and value <= 1518)
		field[one_of(what, "start", "min", "max", "inc")] = value
	end)
end

_G.pktgen = strict({
	range = strict(range),
	screen = taking(1, function(state) one_of(state, "on", "off") end),
	quit = taking(0, function() quit = true end),
	portCount = taking(0, function() return 2 end),
	delay = taking(1, function(milliseconds)
		assert(math.type(milliseconds) == "integer")
		for _ = 1, milliseconds // 100 do
			advance(0.1 * OVERSHOOT)
		end
	end),
	linkState = taking(1, function(port)
		local state = FAULT == "link" and "<--Down-->" or "<UP-40000-FD>"
		return { [tonumber(one_of(port, "0", "1"))] = state }
	end),
	portStats = LAYOUT == "26.02" and taking(1, port_stats) or taking(2, function(port, kind)
		return one_of(kind, "port") and port_stats(port)
	end),
	set = taking(3, function(port, name, value)
		assert(one_of(port, "0") and single[name] and type(value) == "number")
		assert(name ~= "rate" or value > 0 and value <= 100)
		single[name] = value
	end),
	set_range = taking(2, function(port, state)
		assert(one_of(port, "0") and not sending)
		ranged = one_of(state, "on", "off") == "on"
	end),
	start = taking(1, function(port)
		assert(one_of(port, "0") and ranged and single.count == 0 and not sending)
		local flows = 1
		for name in pairs(ranges) do
			flows = flows * span(name)
		end
		print("traffic", proto, ranges.src_mac.start, ranges.dst_mac.start, ranges.src_ip.start,
			ranges.dst_ip.start, ranges.src_port.start, ranges.dst_port.start,
			ranges.pkt_size.start, flows)
		sending, fresh = true, true
	end),
	stop = taking(1, function(port)
		sending = not one_of(port, "0", "all")
	end),
})

local function file_of(text)
	local file = io.tmpfile()
	file:write(text):seek("set")
	return file
end

local open = io.open
rawset(io, "open", function(path, mode)
	return table.unpack(path == "/proc/uptime" and { file_of(("%.2f 0"):format(clock)) } or
		{ open(path, mode) }, 1, 2)
end)
rawset(io, "popen", function(command)
	assert(open(assert(command:match("^'(.*/far%-end)' count$")))):close()
	return file_of(FAULT == "far-end" and "" or live.forwarded .. "\n")
end)

dofile(arg[1])
assert(quit and not sending, "the script leaves Pktgen running")
